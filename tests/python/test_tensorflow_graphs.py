"""TensorFlow's formats, the ends of graphs, control flow, and damaged files."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tensorflow_graphs import Graph, Raw, dtype, run, shape, table, varint, write_checkpoint

X = np.float32([1, -2, 3])


@pytest.fixture
def graph():
    made = Graph()
    made.placeholder("x", -1)
    return made


def refuses(castiron, model, *flags, saying):
    castiron.refuses("build", model, "-o", "plan", "--device", "cpu", *flags, saying=saying)


def add_branch(graph, predicate, op_if_true):
    switch = graph.add("Switch", "x", predicate)
    graph.add("Merge", graph.add("Neg", switch), graph.add(op_if_true, f"{switch}:1"), name="y")


def test_tensors_answer_to_both_spellings(castiron, graph):
    graph.add("Relu", "x:0", "^" + graph.add("Assert", True), name="y")
    for y in run(castiron, graph.save(castiron.folder), {"x:0": X}, ["y", "y:0"]):
        assert_array_equal(y, [1, 0, 3])


def test_a_binary_graph_is_told_from_its_content(castiron):
    def field(tag, content):
        return bytes([tag, len(content)]) + content

    tensor = b"\x08\x03" + field(0x12, field(0x12, b"\x08\x04")) + field(0x3A, b"\x05\x07")
    value = field(0x2A, field(0x0A, b"value") + field(0x12, field(0x42, tensor)))
    (castiron.folder / "net").write_bytes(field(0x0A, field(0x0A, b"y") + field(0x12, b"Const") + value))
    assert_array_equal(run(castiron, "net", {}, ["y"])[0], [5, 7, 7, 7])


def test_a_default_leaves_the_training_branch_unread(castiron, graph):
    add_branch(
        graph,
        graph.add("PlaceholderWithDefault", False, name="phase", dtype=dtype("bool"), shape=shape()),
        "RandomGamma",
    )
    model = graph.save(castiron.folder)
    assert_array_equal(run(castiron, model, {"x": X}, ["y"])[0], -X)
    refuses(castiron, model, "--constant", "phase=true", saying=["RandomGamma", "random numbers"])
    refuses(castiron, model, "--constant", "phase=maybe", saying=["'phase'", "'maybe'", "bool"])


@pytest.mark.parametrize(("training", "expected"), [(False, -X), (True, X * X)])
def test_a_predicate_is_fed_or_fixed(castiron, graph, training, expected):
    add_branch(graph, graph.placeholder("training", kind="bool"), "Square")
    model = graph.save(castiron.folder)
    assert_array_equal(run(castiron, model, {"x": X, "training": training}, ["y"])[0], expected)
    assert_array_equal(
        run(castiron, model, {"x": X}, ["y"], "--constant", f"training={training}")[0], expected
    )


def test_an_iterator_gives_only_the_inputs_that_are_needed(castiron):
    graph = Graph()
    types, shapes = [dtype("int64"), dtype("float32")], [shape(-1), shape(3)]
    graph.add(
        "IteratorGetNext", graph.add("IteratorV2"), name="next", output_types=types, output_shapes=shapes
    )
    graph.add("Abs", "next:1", name="y")
    assert_array_equal(run(castiron, graph.save(castiron.folder), {"next:1": X}, ["y"])[0], abs(X))


def test_a_graph_that_trains_lists_its_candidates(castiron, graph):
    graph.add("Relu", "x", name="scores")
    graph.add("Abs", "x", name="loss")
    graph.add("ApplyGradientDescent", "x")
    refuses(castiron, graph.save(castiron.folder), saying=["--output", "'scores'", "'loss'"])


def test_an_input_without_a_type_is_named(castiron, graph):
    graph.add("Add", "x", graph.add("Placeholder", name="untyped"), name="y")
    refuses(castiron, graph.save(castiron.folder), saying=["'untyped'", "does not state its type"])


def test_a_cut_takes_the_type_of_its_tensor(castiron, graph):
    graph.add("Neg", graph.add("Cast", "x", name="whole", DstT=dtype("int32")), name="y")
    (y,) = run(castiron, graph.save(castiron.folder), {"whole": np.int32([4])}, ["y"], "--input", "whole:0")
    assert_array_equal(y, [-4])


def test_a_loop_of_tensorflow_1_fills_an_array(castiron, graph):
    def enter(value):
        return graph.add("Enter", value, frame_name="loop")

    size = graph.add("Size", "x")
    array = graph.add("TensorArrayV3", size, dtype=dtype("float32"))
    count = graph.add("Merge", enter(0), "next_count")
    flow = graph.add("Merge", enter(f"{array}:1"), "next_flow")
    condition = graph.add("LoopCond", graph.add("Less", count, enter(size)))
    count, flow = graph.add("Switch", count, condition), graph.add("Switch", flow, condition)
    graph.add("NextIteration", graph.add("Add", f"{count}:1", 1), name="next_count")
    element = graph.add("Square", graph.add("Gather", enter("x"), f"{count}:1"))
    written = graph.add("TensorArrayWriteV3", enter(array), f"{count}:1", element, f"{flow}:1")
    graph.add("NextIteration", written, name="next_flow")
    graph.add("TensorArrayGatherV3", array, graph.add("Range", 0, size, 1), graph.add("Exit", flow), name="y")
    assert_array_equal(run(castiron, graph.save(castiron.folder), {"x": X}, ["y"])[0], X * X)


def test_a_while_grows_a_list(castiron, graph):
    condition, body = Graph(), Graph()
    going = condition.add("Less", "i", 3) + ":z:0"
    pushed = body.add(
        "TensorListPushBack", "list", body.add("Mul", "v", body.add("Cast", "i", DstT=dtype("float32")))
    )
    results = [body.add("AddV2", "i", 1) + ":z:0", pushed + ":output_handle:0", "v"]
    loop = graph.add(
        "While",
        0,
        graph.add("EmptyTensorList", -1, -1, element_dtype=dtype("float32")),
        "x",
        cond=graph.define("condition", ["i", "list", "v"], condition, [going]),
        body=graph.define("body", ["i", "list", "v"], body, results),
    )
    graph.add("TensorListStack", f"{loop}:1", -1, name="y")
    assert_array_equal(run(castiron, graph.save(castiron.folder), {"x": X}, ["y"])[0], [0 * X, X, 2 * X])


@pytest.mark.parametrize(("index", "expected"), [(0, -X), (1, abs(X)), (2, X * X), (-1, X * X)])
def test_a_case_takes_its_last_branch_by_default(castiron, graph, index, expected):
    branches = []
    for op in ("Neg", "Abs", "Square"):
        body = Graph()
        branches.append(graph.define(f"call{op}", ["v"], body, [body.add(op, "v") + ":y:0"]))
    graph.add("Case", graph.placeholder("index", kind="int32"), "x", name="y", branches=branches)
    assert_array_equal(
        run(castiron, graph.save(castiron.folder), {"x": X, "index": np.int32(index)}, ["y"])[0], expected
    )


def test_a_case_has_more_branches_than_graphs_can_nest(castiron, graph):
    branches = []
    for factor in range(150):
        body = Graph()
        branches.append(graph.define(f"f{factor}", ["v"], body, [body.add("Mul", "v", float(factor))]))
    graph.add("Case", graph.placeholder("index", kind="int32"), "x", name="y", branches=branches)
    model = graph.save(castiron.folder)
    assert_array_equal(run(castiron, model, {"x": X, "index": np.int32(101)}, ["y"])[0], 101 * X)
    assert_array_equal(run(castiron, model, {"x": X}, ["y"], "--constant", "index=150")[0], 149 * X)


def test_a_list_cannot_become_a_number(castiron, graph):
    keeping, replacing = Graph(), Graph()
    graph.add(
        "If",
        graph.placeholder("flag", kind="bool"),
        graph.add("EmptyTensorList", -1, -1, element_dtype=dtype("float32")),
        name="y",
        then_branch=graph.define("keep", ["list"], keeping, ["list"]),
        else_branch=graph.define("replace", ["list"], replacing, [replacing.constant(1.0)]),
    )
    refuses(castiron, graph.save(castiron.folder), saying=["'y'", "list of tensors", "number"])


@pytest.mark.parametrize("name", ["z:1", "^z"])
def test_a_node_named_like_an_output_is_refused(castiron, graph, name):
    graph.placeholder(name, 3)
    graph.add("Neg", "x")
    refuses(castiron, graph.save(castiron.folder), saying=[f"'{name}'", "rename"])


@pytest.mark.parametrize(
    ("inputs", "attributes", "saying"),
    [
        (["gone"], {}, ["'y'", "'gone'", "no such node"]),
        (["z"], {}, ["cycle", "'z'"]),
        (
            ["x"],
            {"value": Raw('tensor { dtype: DT_FLOAT tensor_content: "abc" }')},
            ["'y'", "3 bytes", "needs 4"],
        ),
    ],
)
def test_damage_names_the_node(castiron, graph, inputs, attributes, saying):
    graph.add("Const" if attributes else "Neg", *inputs, name="y", **attributes)
    graph.add("Neg", "y", name="z")
    refuses(castiron, graph.save(castiron.folder), "--output", "z", saying=saying)


@pytest.mark.parametrize(
    ("inputs", "attributes", "saying"),
    [(["x"], {"ceiling": 6.0}, ["attribute 'ceiling'"]), (["x", "x:0"], {}, ["input 1 ('x:0')"])],
)
def test_what_is_not_read_is_refused(castiron, graph, inputs, attributes, saying):
    graph.add("Relu", *inputs, name="y", T=dtype("float32"), _class=["loc:@x"], **attributes)
    refuses(castiron, graph.save(castiron.folder), saying=["Relu node 'y'", *saying])


def test_an_assertion_that_every_run_would_fail_refuses_the_build(castiron, graph):
    graph.add("Neg", "x", "^" + graph.add("Assert", graph.add("Less", graph.add("Size", "x"), 3), name="few"))
    model = graph.save(castiron.folder)
    castiron("build", model, "-o", "plan", "--device", "cpu", "--shape", "x=2")
    refuses(castiron, model, "--shape", "x=3", saying=["Assert node 'few'", "assertion failed"])


def test_an_assertion_before_a_cut_adds_no_input(castiron, graph):
    check = graph.add("Assert", graph.add("Less", graph.add("Size", "x"), 3), name="few")
    graph.add("Neg", graph.add("Abs", "x", name="cut"), f"^{check}", name="y")
    model = graph.save(castiron.folder)
    assert_array_equal(run(castiron, model, {"cut": X}, ["y"], "--input", "cut")[0], -X)
    assert "'few'" in castiron("build", model, "-o", "plan", "--device", "cpu", "--input", "cut").stderr


def test_an_update_counts_only_in_a_branch_that_may_run(castiron, graph):
    mean = graph.add("VariableV2", name="mean", dtype=dtype("float32"), shape=shape(3))
    training = graph.placeholder("training", kind="bool")
    switch = graph.add("Switch", "x", training)
    update = graph.add("AssignSub", graph.add("RefSwitch", mean, training) + ":1", f"{switch}:1")
    graph.add(
        "Merge", graph.add("Sub", switch, mean), graph.add("Neg", f"{switch}:1", f"^{update}"), name="y"
    )
    write_checkpoint(castiron.folder / "variables", {"mean": [1, 1, 1]})
    (castiron.folder / "saved_model.pbtxt").write_text(f"meta_graphs {{ graph_def {{ {graph.text()} }} }}")
    flags = ("--output", "y", "--constant", "training=false")
    assert_array_equal(run(castiron, "saved_model.pbtxt", {"x": X}, ["y"], *flags)[0], X - 1)
    refuses(castiron, "saved_model.pbtxt", "--output", "y", saying=["'mean'", "AssignSub", "--constant"])


def test_all_unknown_operators_are_listed(castiron, graph):
    graph.add("Svd", graph.add("Mystery", "x", name="first"), name="second")
    refuses(castiron, graph.save(castiron.folder), saying=["Mystery (node 'first')", "Svd (node 'second')"])


def test_broken_text_gives_its_line(castiron, graph):
    (castiron.folder / "graph").write_text(graph.text() + "node { name: 3 }")
    refuses(castiron, "graph", saying=["line 3"])


@pytest.fixture
def saved_model(castiron, graph):
    """`scale` is saved under its own name, and `shift` under the key that the saver restores it from."""
    scale, shift = graph.add("VariableV2", name="scale"), graph.add("VarHandleOp", name="shift")
    keys = graph.add(
        "Const", value=Raw('tensor { dtype: DT_STRING string_val: "other" string_val: "layer/bias" }')
    )
    graph.add("AssignVariableOp", shift, graph.add("Identity", graph.add("RestoreV2", keys, keys) + ":1"))
    graph.add(
        "Add", graph.add("Mul", "x", scale, name="scaled"), graph.add("ReadVariableOp", shift), name="y"
    )
    signatures = "".join(
        f'signature_def {{ key: "{key}" value {{ inputs {{ key: "image" value {{ name: "x:0" }} }} '
        f'outputs {{ key: "scores" value {{ name: "{output}:0" }} }} }} }}'
        for key, output in [("serving_default", "y"), ("features", "scaled")]
    )
    folder = castiron.folder / "model"
    write_checkpoint(folder / "variables", {"scale": [1, 2, 3], "layer/bias": [10, 20, 30]})
    (folder / "saved_model.pbtxt").write_text(
        'meta_graphs { meta_info_def { tags: "train" } }'
        f'meta_graphs {{ meta_info_def {{ tags: "serve" }} graph_def {{ {graph.text()} }} {signatures} }}'
    )
    return folder


def test_a_saved_model_reads_its_shards(castiron, saved_model):
    assert_allclose(run(castiron, saved_model, {"image": X}, ["scores", "y:0"]), [[11, 16, 39]] * 2)
    assert_allclose(
        run(castiron, saved_model, {"x": X}, ["scores"], "--signature", "features")[0], [1, -4, 9]
    )


def test_a_wrong_choice_lists_the_right_ones(castiron, saved_model):
    refuses(
        castiron,
        saved_model,
        "--signature",
        "predict",
        saying=["'predict'", "'features'", "'serving_default'"],
    )
    refuses(castiron, saved_model, "--tag", "gpu", saying=["{gpu}", "{train}", "{serve}"])


def test_a_signature_key_cannot_take_the_only_name_of_an_output(castiron, graph):
    graph.add("Unpack", "x", name="parts", num=2)
    signature = 'signature_def { key: "s" value { outputs { key: "parts:1" value { name: "x:0" } } } }'
    (castiron.folder / "saved_model.pbtxt").write_text(
        f"meta_graphs {{ graph_def {{ {graph.text()} }} {signature} }}"
    )
    refuses(castiron, "saved_model.pbtxt", "--output", "parts:01", saying=["'parts:1'", "another key"])


def test_damaged_variables_are_refused(castiron, saved_model):
    shard = saved_model / "variables" / "variables.data-00000-of-00002"
    shard.write_bytes(bytes(12))
    refuses(castiron, saved_model, saying=["'scale'", "damaged"])
    shard.write_bytes(bytes(5))
    refuses(castiron, saved_model, saying=["'scale'", "cut short"])
    (saved_model / "variables" / "variables.index").write_bytes(bytes(100))
    refuses(castiron, saved_model, saying=["variables.index", "damaged"])
    shutil.rmtree(saved_model / "variables")
    refuses(castiron, saved_model, saying=["'scale'", "variables folder"])


@pytest.mark.parametrize(("offset", "size"), [(0, 2**50), (0, 2**63), (0, 2**64 - 3), (2**64 - 8, 16)])
def test_an_index_that_points_outside_itself_is_refused(castiron, saved_model, offset, size):
    index = saved_model / "variables" / "variables.index"
    content = index.read_bytes()
    handles = bytes(2) + varint(offset) + varint(size)
    index.write_bytes(content[:-48] + handles.ljust(40, b"\0") + content[-8:])
    refuses(castiron, saved_model, saying=["variables.index", "damaged"])
    index.write_bytes(table({}, false_handle=varint(offset) + varint(size)))
    refuses(castiron, saved_model, saying=["variables.index", "damaged"])


def test_a_constant_fixes_an_input_of_an_onnx_model(castiron, dense_model):
    fed = run(castiron, dense_model, {"x": np.float32([[1, 2, 3, 4]])}, ["y"])
    assert_allclose(run(castiron, dense_model, {}, ["y"], "--constant", "x=1,2,3,4"), fed, rtol=1e-5)
