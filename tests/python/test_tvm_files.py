"""Graphs as people save them, and damaged ones."""

import json

import pytest
from tvm_graphs import Graph, check, normal, params_bytes

X, W = normal(2, 3), normal(4, 3)
NAME = "tensorrt_0_const_0"


@pytest.fixture
def document(castiron):
    """Node 0 is the input, 1 the constant, 2 a product and 3 its negative. The params file is written."""
    graph = Graph()
    y = graph.kernel("nn.dense", [graph.input("x", X), graph.constant(W)], X @ W.T)
    y = graph.kernel("negative", [y], y.array)
    return json.loads((castiron.folder / graph.save(castiron.folder, y)).read_text())


@pytest.mark.parametrize(
    "save",
    [
        lambda graph: json.dumps(graph, separators=(",", ":")).encode(),
        lambda graph: (
            ("\n " + json.dumps(graph, indent="\t") + "\n\n").replace("\n", "\r\n").encode("utf-8-sig")
        ),
        lambda graph: json.dumps(graph | {"symbol": 'a "Infinity" é'}, sort_keys=True).encode(),
        lambda graph: json.dumps(graph).replace('"attrs"', '"attr"').replace("tensorrt.", "").encode(),
        lambda graph: (
            json.dumps(graph).replace(", 0, 0]", ", 0]").replace('_fp16": 0', '_fp16": false').encode()
        ),
    ],
)
def test_text_as_it_is_saved(castiron, document, save):
    (castiron.folder / "graph.txt").write_bytes(save(document))
    check(castiron, "graph.txt", {"x": X}, [-(X @ W.T)])


@pytest.mark.parametrize(
    ("place", "value", "saying"),
    [
        ("nodes/2/inputs/0", [3, 0, 0], ["nn.dense node '2'", "input 0 is node 3", "cycle"]),
        ("nodes/2/inputs/1", [0, 1, 0], ["nn.dense node '2'", "result 1 of input node 'x'"]),
        ("nodes/2/inputs/1", [-1, 0], ["nn.dense node '2'", "input 1 is not of the form"]),
        ("nodes/2/inputs", [[0, 0, 0]], ["nn.dense node '2'", "num_inputs is 2"]),
        ("nodes/3/inputs", None, ["negative node '3'", "'inputs' is missing"]),
        ("heads/0", [9, 0, 0], ["head 0 is node 9"]),
        ("heads", [], ["no heads"]),
        ("nodes/3", 7, ["'op' of node 3"]),
        ("nodes/0/op", "null", ["graph executor"]),
        ("nodes/3/name", "tensorrt.nn.gelu", ["not supported: nn.gelu node '3'"]),
        ("nodes/3/name", "tensorrt.clip", ["clip node '3'", "lacks the attribute 'arg_m"]),
        ("nodes/3/attrs/scale", 2.0, ["negative node '3'", "attribute 'scale' is not supported"]),
        ("nodes/2/name", "tensorrt.exp", ["exp node '2'", "cannot take 2 inputs"]),
        ("nodes/3/name", "tensorrt.nn.bias_add", ["nn.bias_add node '3'", "needs more"]),
        ("nodes/2/attrs/use_fp16", "yes", ["nn.dense node '2'", "'use_fp16' holds 'yes'"]),
        ("nodes/2/attrs/shape", [[2, 5]], ["nn.dense node '2'", "[2, 5], not [2, 4]"]),
        ("nodes/3/attrs/dtype", ["int32"], ["negative node '3'", "float32, but the graph states int32"]),
        ("nodes/0/attrs/dtype", ["float32x4"], ["input node 'x'", "'float32x4'"]),
        ("nodes/0/attrs/shape", [[2, "3"]], ["input node 'x'", "extent"]),
        ("nodes/0/attrs", None, ["input node 'x'", "dtype is missing"]),
        ("nodes/1/attrs/shape", [[3, 4]], [f"const node '{NAME}'", "[3, 4], not [4, 3]"]),
        ("nodes/1/name", "other", ["const node 'other'", "params file has no tensor"]),
        ("nodes", None, ["graph.json", "not a graph of TVM's"]),
    ],
)
def test_a_damaged_graph_is_refused_by_node(castiron, document, place, value, saying):
    *path, last = [int(key) if key.isdigit() else key for key in place.split("/")]
    parent = document
    for key in path:
        parent = parent[key]
    parent[last] = value
    (castiron.folder / "graph.json").write_text(json.dumps(document))
    castiron.refuses("build", "graph.json", "-o", "graph.plan", "--device", "cpu", saying=saying)


@pytest.mark.parametrize(
    ("file", "content", "saying"),
    [
        ("graph.json", b'{"nodes": [\n{"op": "inp', ["not valid JSON", "line 2"]),
        ("graph.json", '{"nodes": []}'.encode("utf-16"), ["save it as UTF-8"]),
        ("graph.json", params_bytes({NAME: W}), ["params file", "JSON graph beside it"]),
        ("graph.params", params_bytes({NAME: W})[:-1], ["graph.params", NAME, "ends too early"]),
        (
            "graph.params",
            params_bytes({NAME: W}).replace(b"\x30" + bytes(7), bytes(8)),
            [NAME, "0 bytes do not match"],
        ),
        ("graph.params", b"PK\3\4" + bytes(30), ["graph.params", "save_param_dict_to_file"]),
        ("graph.params", b"", ["graph.params", "empty"]),
    ],
    ids=range(7),
)
@pytest.mark.usefixtures("document")
def test_a_damaged_file_is_refused(castiron, file, content, saying):
    (castiron.folder / file).write_bytes(content)
    castiron.refuses("inspect", "graph.json", saying=saying)


@pytest.mark.usefixtures("document")
def test_a_missing_params_file_is_named(castiron):
    (castiron.folder / "graph.params").unlink()
    castiron.refuses("inspect", "graph.json", saying=[NAME, "'graph.params'"])


def test_a_constant_that_older_tvm_may_have_moved_gets_a_note(castiron):
    graph = Graph("strings")
    y = graph.kernel("subtract", [graph.input("x", X), graph.constant(X)], X)
    assert (
        "subtract node '2' takes its constant second"
        in castiron("inspect", graph.save(castiron.folder, y)).stderr
    )
