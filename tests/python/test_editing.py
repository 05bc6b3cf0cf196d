"""simplify, extract and reduce."""

import json
import sys

import numpy as np
import onnx
import pytest
from cli_models import save_model
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper
from precision_models import perceptron
from tensorflow_graphs import Graph
from tool_models import SECRET, chain, onnxruntime_outputs

node = helper.make_node


def checked(path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    return model


@pytest.fixture
def untidy(tmp_path):
    nodes = [
        node("Reshape", ["sum", "flat"], ["y"], name="same"),
        node("Concat", ["rows", "rest"], ["flat"], axis=0, name="same"),
        node("Shape", ["x"], ["rows"], end=1),
        node("Constant", [], ["rest"], value_ints=[-1]),
        node("Add", ["x", "bias"], ["sum"]),
        node("Sqrt", ["w"], ["bias"]),
        node("Neg", ["x"], ["dead"]),
    ]
    ends = {"x": (TensorProto.FLOAT, ["n", 2, 3])}, {"y": (TensorProto.FLOAT, None)}
    return save_model(tmp_path / "m.onnx", nodes, *ends, {"w": np.float32([1, 4, 9]), "unused": np.ones(5)})


@pytest.mark.parametrize(
    ("flags", "operators", "first_extent"),
    [((), ["Add", "Concat", "Reshape", "Shape"], "n"), (("--shape", "x=4x2x3"), ["Add", "Reshape"], 4)],
)
def test_simplify(castiron, untidy, tmp_path, flags, operators, first_extent):
    castiron("simplify", untidy, "-o", "s.onnx", *flags)
    graph = checked(tmp_path / "s.onnx").graph
    assert sorted(each.op_type for each in graph.node) == operators
    assert len({each.name for each in graph.node} - {""}) == len(operators)
    assert not {"w", "unused"} & {each.name for each in graph.initializer}
    extent = graph.output[0].type.tensor_type.shape.dim[0]
    assert (extent.dim_param or extent.dim_value) == first_extent
    x = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    expected = (x + np.float32([1, 2, 3])).reshape(4, 6)
    assert_allclose(onnxruntime_outputs(tmp_path / "s.onnx", {"x": x})[0], expected)


def test_simplify_leaves_what_must_not_be_folded(castiron, tmp_path):
    nodes = [
        node("RandomUniform", [], ["noise"], shape=[4]),
        node("DequantizeLinear", ["steps", "scale"], ["w"]),
        node("ConstantOfShape", ["size"], ["large"]),
        node("Sum", ["x", "noise", "w", "large"], ["sum"]),
        node("Warp", ["sum"], ["y"], domain="com.acme"),
    ]
    constants = {"steps": np.int8([1, 2, 3, 4]), "scale": np.float32(0.5), "size": np.int64([100000, 4])}
    ends = {"x": (TensorProto.FLOAT, [4])}, {"y": (TensorProto.FLOAT, [100000, 4])}
    castiron(
        "simplify", save_model(tmp_path / "m.onnx", nodes, *ends, constants, ["com.acme"]), "-o", "s.onnx"
    )
    assert [each.op_type for each in checked(tmp_path / "s.onnx").graph.node] == [n.op_type for n in nodes]


def test_extracted_halves_make_the_whole(castiron, tmp_path):
    model = chain(tmp_path / "m.onnx", 4)
    onnx.save(onnx.load(model), model, save_as_external_data=True, size_threshold=0, location="m.data")
    (tmp_path / "out").mkdir()
    middle = f"{SECRET}_1_out"
    castiron("extract", model, "-o", "out/a.onnx", "--output", middle)
    castiron("extract", model, "-o", "out/b.onnx", "--input", middle)
    assert [len(checked(tmp_path / f"out/{half}.onnx").graph.node) for half in "ab"] == [4, 4]
    feeds = {f"{SECRET}_in": np.ones((3, 16), np.float32)}
    (between,) = onnxruntime_outputs(tmp_path / "out/a.onnx", feeds)
    whole = onnxruntime_outputs(model, feeds)
    assert_allclose(onnxruntime_outputs(tmp_path / "out/b.onnx", {middle: between}), whole)


def test_edits_refuse_to_lose_work(castiron, untidy):
    castiron.refuses("simplify", untidy, "-o", untidy, saying=["replace"])
    castiron.refuses("extract", untidy, "-o", "a.onnx", saying=["--input"], status=2)
    castiron.refuses("extract", untidy, "-o", "a.onnx", "--output", "summ", saying=["'summ'"])
    castiron.refuses("reduce", untidy, "-o", "a.onnx", saying=["does not fail"])


@pytest.mark.parametrize(
    ("planted", "op_type"),
    [
        (lambda x, y: node("Warp", [x], [y], SECRET, domain="com.acme", owner=SECRET), "Warp"),
        (lambda x, y: node("Conv", [x, f"{SECRET}_3_w"], [y], SECRET), "Conv"),
    ],
)
def test_reduce_leaves_the_bad_node_and_no_secret(castiron, tmp_path, planted, op_type):
    model = chain(tmp_path / "m.onnx", planted=planted)
    report = json.loads(castiron("reduce", model, "-o", "r.onnx", "--anonymize", "--json").stdout)
    assert (report["nodes_before"], report["nodes_after"]) == (49, 1)
    assert SECRET.encode() not in (tmp_path / "r.onnx").read_bytes()
    reduced = onnx.load(tmp_path / "r.onnx").graph
    assert [each.op_type for each in reduced.node] == [op_type]
    originals = [numpy_helper.to_array(each) for each in onnx.load(model).graph.initializer]
    assert len(reduced.initializer) == (op_type == "Conv")
    assert not any((numpy_helper.to_array(each) == np.array(originals)).any() for each in reduced.initializer)
    castiron.refuses("build", "r.onnx", "-o", "r.plan", saying=[op_type])


def test_reduce_hides_functions_and_subgraphs(castiron, tmp_path):
    inner = [node("Warp", [f"{SECRET}_a"], [f"{SECRET}_c"], SECRET, domain="com.acme")]
    result = [helper.make_tensor_value_info(f"{SECRET}_c", TensorProto.FLOAT, None)]
    branch = helper.make_graph(inner, SECRET, [], result)
    body = [
        node("Constant", [], [f"{SECRET}_yes"], value=numpy_helper.from_array(np.array(True), SECRET)),
        node("If", [f"{SECRET}_yes"], [f"{SECRET}_b"], then_branch=branch, else_branch=branch),
    ]
    model = onnx.load(chain(tmp_path / "m.onnx", 4, lambda x, y: node(SECRET, [x], [y], domain=SECRET)))
    model.opset_import.append(helper.make_opsetid(SECRET, 1))
    ends = [f"{SECRET}_a"], [f"{SECRET}_b"]
    model.functions.append(helper.make_function(SECRET, SECRET, *ends, body, model.opset_import))
    onnx.save(model, tmp_path / "m.onnx")
    assert "Warp" in castiron("reduce", "m.onnx", "-o", "r.onnx", "--anonymize").stdout
    assert SECRET.encode() not in (tmp_path / "r.onnx").read_bytes()


def test_reduce_follows_a_wrong_result(castiron, tmp_path):
    model = perceptron(tmp_path / "m.onnx", gains=[1] * 7, outlier_in=3)
    flags = ("--verify", "--precision", "int8", "--device", "cpu", "--effort", 0, "--shape", "x=64x64")
    castiron("reduce", model, "-o", "r.onnx", *flags)
    assert [each.name for each in checked(tmp_path / "r.onnx").graph.node] == ["fc2", "relu2", "fc3"]


def test_reduce_runs_the_users_command_without_a_shell(castiron, tmp_path):
    model = chain(tmp_path / "m.onnx", 8, lambda x, y: node("Erf", [x], [y]))
    script = "import sys; sys.exit(b'Erf' in open(sys.argv[1][5:], 'rb').read() and sys.argv[2])"
    command = (sys.executable, "-c", script, "file={}", "; touch $HOME")
    castiron("reduce", model, "-o", "r.onnx", "--fail-text", "; touch $HOME", "--", *command)
    assert [each.op_type for each in checked(tmp_path / "r.onnx").graph.node] == ["Erf"]
    castiron.refuses("reduce", model, "-o", "r.onnx", "--", "no-such-program", saying=["no-such-program"])


def test_reduce_a_graph_def(castiron, tmp_path):
    graph = Graph()
    value = graph.placeholder(SECRET, -1, 4)
    weights = np.float32([1.25, 2.5, 3.75, 7.125])
    for i in range(12):
        operand = graph.constant(weights[: 3 if i == 7 else 4], name=f"{SECRET}/w{i}")
        value = graph.add(
            "Tanh", graph.add("Mul", value, operand, name=f"{SECRET}/mul{i}"), name=f"{SECRET}/{i}"
        )
    done = castiron("reduce", graph.save(tmp_path), "-o", "r.pb", "--anonymize")
    assert "1 of 24 nodes" in done.stdout
    content = (tmp_path / "r.pb").read_bytes()
    assert SECRET.encode() not in content
    assert weights[:1].tobytes() not in content
    report = json.loads(castiron("inspect", "r.pb", "--json").stdout)
    assert report["operators"] == {"Const": 1, "Mul": 1, "Placeholder": 1}
    assert "Mul node" in report["problem"]
