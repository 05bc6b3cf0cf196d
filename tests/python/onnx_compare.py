"""Runs a model in the program and in ONNX Runtime with its optimizations off, and compares the results."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime


def parse(graph, opset=21, functions=""):
    """A model from a graph in ONNX's text form, without its name."""
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]> g {graph} {functions}'
    )


def model_of(inputs, expressions, constants="", opset=21):
    """A model with an output for each name that the expressions define. One without a name gets one."""
    lines = [
        line if " = " in line.split("(")[0].split("<")[0] else f"y{i} = {line}"
        for i, line in enumerate(expressions)
    ]
    model = parse(f"({inputs}) => () <{constants}> {{ {' '.join(lines)} }}", opset)
    names = [name for node in model.graph.node for name in node.output if name]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if not name.startswith("_"))
    return model


def make_feeds(model, sizes, seed=0):
    """Seeded inputs. `sizes` has the extent of each named axis, and may have the values of inputs."""
    rng = np.random.default_rng(seed)
    feeds = {}
    for info in model.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        if info.name in sizes:
            feeds[info.name] = np.array(sizes[info.name], dtype)
            continue
        shape = [
            sizes[dim.dim_param] if dim.dim_param else dim.dim_value
            for dim in info.type.tensor_type.shape.dim
        ]
        values = (
            rng.normal(size=shape)
            if dtype.kind == "f"
            else rng.integers(0, 2 if dtype.kind == "b" else 4, shape)
        )
        feeds[info.name] = np.array(values, dtype)
    return feeds


def expected_results(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def node_model(operator, operands, fed=None, outputs=1, **attributes):
    """A model of one node, and its feeds. Operands past `fed` are constants, and None leaves one out."""
    domain, _, op_type = operator.rpartition(".")
    arrays = {f"x{i}": np.asarray(array) for i, array in enumerate(operands) if array is not None}
    feeds = dict(list(arrays.items())[:fed])
    inputs = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in feeds.items()
    ]
    constants = [
        onnx.numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in feeds
    ]
    names = ["" if array is None else f"x{i}" for i, array in enumerate(operands)]
    node = onnx.helper.make_node(
        op_type, names, [f"y{i}" for i in range(outputs)], domain=domain, **attributes
    )
    graph = onnx.helper.make_graph(
        [node], "g", inputs, list(map(onnx.helper.make_empty_tensor_value_info, node.output)), constants
    )
    versions = {domain: 3 if domain == "ai.onnx.ml" else 1} | {"": 21}
    opsets = [onnx.helper.make_opsetid(*each) for each in versions.items()]
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets), feeds


def node_result(op_type, *arrays, **attributes):
    """What ONNX Runtime gives for one node."""
    return expected_results(*node_model(op_type, arrays, **attributes))[0]


def build(castiron, model):
    onnx.save(model, castiron.folder / "model.onnx")
    return castiron("build", "model.onnx", "-o", "model.plan", "--device", "cpu", "--effort", "0")


def run_words(castiron, model, feeds):
    words = ["run", "model.plan"]
    for name, array in feeds.items():
        np.save(castiron.folder / f"in-{name}.npy", array)
        words += ["--feed", f"{name}=in-{name}.npy"]
    for info in model.graph.output:
        words += ["--fetch", f"{info.name}=out-{info.name}.npy"]
    return words


def results(castiron, model, feeds):
    castiron(*run_words(castiron, model, feeds))
    return [np.load(castiron.folder / f"out-{info.name}.npy") for info in model.graph.output]


def compare(castiron, model, feeds, where=""):
    pairs = zip(
        model.graph.output, results(castiron, model, feeds), expected_results(model, feeds), strict=True
    )
    for info, actual, expected in pairs:
        label = f"{info.name} {where}"
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, err_msg=label, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=label, strict=True)


def check(castiron, model, *runs):
    """Builds one plan, and compares it for each of `runs`, which are `sizes` of make_feeds()."""
    build(castiron, model)
    for sizes in runs or [{}]:
        compare(
            castiron, model, make_feeds(model, sizes), f"for {sizes} in\n{onnx.printer.to_text(model.graph)}"
        )


def check_node(castiron, operator, operands, **options):
    """The same for a node_model()."""
    model, feeds = node_model(operator, operands, **options)
    build(castiron, model)
    compare(castiron, model, feeds)
