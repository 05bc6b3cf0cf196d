"""Small files that ask for more than any machine has. Each is refused by name, under a memory cap."""

import resource

import onnx
import pytest
from onnx_compare import parse
from tensorflow_graphs import Graph

ONES = "<value = int64[1] {1}>"


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


def refused(castiron, model, *saying):
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, castiron.folder / "model.onnx")
        model = "model.onnx"
    words = ("build", model, "-o", "plan", "--device", "cpu", "--threads", 1)
    castiron.refuses(*words, saying=saying, status=None, preexec_fn=cap_memory)


def functions(count, calls):
    """Each calls the one before it so many times."""
    header = '<domain: "my", opset_import: ["": 21, "my": 1]>'
    text = f"{header} F0 (x0) => (y) {{ y = Identity(x0) }}"
    for i in range(1, count + 1):
        body = " ".join(f"x{j + 1} = my.F{i - 1}(x{j})" for j in range(calls))
        text += f" {header} F{i} (x0) => (x{calls}) {{ {body} }}"
    return text


def test_functions_that_multiply(castiron):
    model = parse("(float[2] x) => (float[2] y) { y = my.F20(x) }", functions=functions(20, 4))
    refused(castiron, model, "over 500000 nodes")


def test_tensorflow_functions_that_multiply(castiron):
    graph = Graph()
    function = graph.define("f0", ["x"], Graph(), ["x"])
    for i in range(1, 30):
        body = Graph()
        first = body.add("PartitionedCall", "x", f=function)
        second = body.add("PartitionedCall", f"{first}:output:0", f=function)
        function = graph.define(f"f{i}", ["x"], body, [f"{second}:output:0"])
    graph.add("PartitionedCall", graph.placeholder("x", 2), f=function)
    refused(castiron, graph.save(castiron.folder), "over 500000 nodes")


@pytest.mark.parametrize("first", [1, 150])
def test_deep_functions(castiron, first):
    calls = " ".join(f"x{i + 1} = my.F{i}(x{i})" for i in range(first, 151))
    model = parse(f"(float[2] x{first}) => (float[2] x151) {{ {calls} }}", functions=functions(150, 1))
    refused(castiron, model, "nested over 100 deep")


def test_deep_json(castiron):
    (castiron.folder / "graph.json").write_text('{"nodes": ' + "[" * 1_000_000 + "]" * 1_000_000 + "}")
    refused(castiron, "graph.json", "node 0")


@pytest.mark.parametrize(
    ("count", "saying"), [(65, "65 axes, over the limit of 64"), (10**9, "over the limit of 65536")]
)
def test_rank(castiron, count, saying):
    nodes = f"shape = ConstantOfShape{ONES}(count) [grow] y = Reshape(x, shape)"
    refused(
        castiron, parse(f"(float[1] x) => (y) <int64[1] count = {{{count}}}> {{ {nodes} }}"), "'grow'", saying
    )


def test_size(castiron):
    model = parse(f"(float[1] x) => (y) <int64[2] shape = {{{2**32}, {2**32}}}> {{ y = Expand(x, shape) }}")
    refused(castiron, model, "larger than any memory")


@pytest.mark.parametrize("scale", ["inf", "-inf", "nan", "-1e+30", "0"])
def test_scale(castiron, scale):
    model = parse(f'(float[n] x) => (y) <float[1] s = {{{scale}}}> {{ [grow] y = Resize(x, "", s) }}')
    refused(castiron, model, "'grow'", f"above 0, not {scale}")


def test_a_shape_from_a_huge_constant(castiron):
    nodes = f"ones = ConstantOfShape{ONES}(count) shape = ReduceMax(ones) y = Reshape(x, shape)"
    model = parse(f"(float[1] x) => (y) <int64[1] count = {{{2**35}}}> {{ {nodes} }}")
    refused(castiron, model, "too large to fold")


def test_a_constant_that_doubles_is_left_to_the_run(castiron):
    nodes = " ".join(f"c{i + 1} = Concat<axis = 0>(c{i}, c{i})" for i in range(29))
    model = parse(f"(int64[1] i) => (y) <float[2] c0 = {{1, 2}}> {{ {nodes} y = Gather(c29, i) }}")
    onnx.save(model, castiron.folder / "model.onnx")
    castiron("build", "model.onnx", "-o", "plan", "--device", "cpu", "--effort", 0, preexec_fn=cap_memory)
    assert (castiron.folder / "plan").stat().st_size < 1 << 20


def test_a_formula_that_squares_itself(castiron):
    nodes = " ".join(f"s{i + 1} = Mul(s{i}, s{i})" for i in range(40))
    model = parse(f"(float[n] x) => (y) {{ s0 = Shape(x) {nodes} y = Expand(x, s40) }}")
    refused(castiron, model, "formula of a size", "--shape")


def test_a_deep_formula(castiron):
    nodes = " ".join(f"s{i + 1} = Mod(n, p{i}) p{i + 1} = Add(s{i + 1}, n)" for i in range(2000))
    model = parse(
        f"(float[n] x, float[m] z) => (y) {{ n = Shape(x) p0 = Shape(z) {nodes} y = Expand(x, p2000) }}"
    )
    refused(castiron, model, "formula of a size", "--shape")
