"""The export helper, on modules that TVM itself partitions and runs. It needs the package apache-tvm."""

import runpy
from pathlib import Path

import pytest
from tvm_graphs import OPTIONS, check, normal

tvm = pytest.importorskip("tvm")
relax = pytest.importorskip("tvm.relax")
partition = pytest.importorskip("tvm.relax.backend.contrib.tensorrt").partition_for_tensorrt
export = runpy.run_path(str(Path(__file__).parents[2] / "examples/tvm/export_tvm.py"))["export"]
op, nn = relax.op, relax.op.nn


def weights(*shape):
    return relax.const(normal(*shape) / 4)


def elementwise(x, _):
    unary = [nn.relu, nn.silu, op.sigmoid, op.tanh, op.exp, op.negative, op.sin, op.cos, op.atan, op.erf]
    binary = [op.add, op.subtract, op.multiply, op.divide, op.maximum, op.minimum]
    y = op.add(op.abs(x), relax.const(0.5))
    return [
        *[function(y) for function in (*unary, op.log, op.sqrt, op.ceil, op.floor)],
        *[function(weights(1, 4, 1, 8), y) for function in binary],
        *[op.power(y, y), op.clip(y, 1.0, float("inf"))],
    ]


def moves(x, batch):
    parts, pair = op.split(x, [1, 3], 1), op.split(x, 2, 0)
    return [
        op.concat([parts[2], parts[0]], 1),
        op.squeeze(op.expand_dims(op.permute_dims(x), [0, -1]), [0]),
        op.layout_transform(x, lambda n, c, h, w: (n, h, w, c)),
        op.strided_slice(x, [3, 1], [-2, 1], [0, 9], [-3, 1]),
        op.strided_slice(x, [2], [1], [-1]),
        op.reshape(x, [batch * 2, 2, 56]),
        op.negative(pair[1]),
        nn.batch_flatten(x),
        *[function(x, [1, -1]) for function in (op.sum, op.prod, op.max, op.min)],
        op.mean(x),
    ]


def images(x, batch):
    window = {"strides": [2, 2], "padding": [1, 0, 1, 1]}
    volume = op.reshape(x, [batch, 2, 2, 7, 8])
    return [
        nn.conv1d(op.reshape(x, [batch, 4, 56]), weights(3, 4, 3), strides=2, padding=[2, 1]),
        nn.conv2d(x, weights(6, 2, 3, 2), dilation=[1, 2], groups=2, **window),
        nn.conv2d(x, weights(2, 3, 8, 5), data_layout="NHWC", kernel_layout="HWIO", **window),
        nn.conv3d(volume, weights(3, 2, 2, 3, 2), padding=1),
        nn.conv2d_transpose(x, weights(4, 3, 3, 2), output_padding=[1, 0], **window),
        nn.conv3d_transpose(volume, weights(2, 3, 2, 2, 3), strides=2),
        *[pool(x, [3, 2], ceil_mode=True, **window) for pool in (nn.max_pool2d, nn.avg_pool2d)],
        nn.avg_pool2d(x, [3, 3], ceil_mode=True, count_include_pad=True, **window),
        *[pool(volume, [2, 2, 2]) for pool in (nn.max_pool3d, nn.avg_pool3d)],
        nn.adaptive_avg_pool2d(x, [3, 2]),
    ]


def resizes(x, _):
    methods = [("linear", "round"), ("cubic", "round"), ("nearest_neighbor", "floor")]
    return [
        op.image.resize2d(
            x, [10, 5], method=method, coordinate_transformation_mode=mapping, rounding_method=rounding
        )
        for method, rounding in [*methods, ("nearest_neighbor", "round_prefer_ceil")]
        for mapping in ("half_pixel", "align_corners", "asymmetric")
    ]


def attention(x, batch):
    x = nn.layer_norm(op.reshape(x, [batch, 14, 16]), weights(16), weights(16), axes=[-1])
    heads = op.permute_dims(op.reshape(op.matmul(x, weights(16, 16)), [batch, 14, 2, 8]), [0, 2, 1, 3])
    return [op.matmul(nn.softmax(op.matmul(heads, op.permute_dims(heads, [0, 1, 3, 2]))), heads)]


def module_of(define, shape):
    """Joins the results, so that the module is one partition with one output."""
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(shape, "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            results = [builder.emit(result) for result in define(builder.emit(op.negative(x)), shape[0])]
            y = builder.emit_output(op.concat([op.reshape(result, [-1]) for result in results]))
        builder.emit_func_output(y)
    return builder.get()


def check_against_tvm(castiron, module, *feeds):
    (path,) = export(partition(module), castiron.folder / "exported").values()
    castiron("build", path, "-o", "graph.plan", *OPTIONS)
    machine = relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
    for x in feeds:
        check(castiron, "graph.plan", {"x": x}, [machine["main"](tvm.runtime.tensor(x)).numpy()])


@pytest.mark.parametrize("define", [elementwise, moves, images, resizes, attention])
def test_an_exported_partition_matches_tvm(castiron, define):
    module = module_of(define, [tvm.tirx.Var("batch", "int64"), 4, 7, 8])
    check_against_tvm(castiron, module, normal(2, 4, 7, 8), normal(4, 4, 7, 8))


def test_a_reshape_keeps_two_dynamic_axes_apart(castiron):
    batch, length = tvm.tirx.Var("batch", "int64"), tvm.tirx.Var("length", "int64")
    module = module_of(
        lambda x, _: [op.sum(op.reshape(x, [batch, length, 2, 3]), [1, 3])], [batch, length, 6]
    )
    check_against_tvm(castiron, module, normal(2, 5, 6), normal(3, 1, 6))


def test_a_module_that_is_not_partitioned_is_refused(tmp_path):
    with pytest.raises(ValueError, match="partition_for_tensorrt"):
        export(module_of(attention, [1, 4, 7, 8]), tmp_path)
