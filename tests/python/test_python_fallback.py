"""Nodes that Castiron lacks, in the model's own framework."""

import pickle

import numpy as np
import onnx
import pytest
from cli_models import WEIGHTS, X, save_model
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from onnx_compare import parse
from tool_models import onnxruntime_outputs


def test_onnxruntime_runs_only_what_is_lacking(ci, tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"], "first"),
        helper.make_node("ScaledSiLU", ["a"], ["b"], "lacking", domain="com.microsoft"),
        helper.make_node("Tanh", ["a"], ["c"], "beside"),
        helper.make_node("Add", ["b", "c"], ["d"], "join"),
        helper.make_node("ScaledSiLU", ["d"], ["y"], "lacking too", domain="com.microsoft"),
    ]
    ends = {"x": (TensorProto.FLOAT, ["n", 4])}, {"y": (TensorProto.FLOAT, ["n", 3])}
    model = save_model(tmp_path / "m.onnx", nodes, *ends, {"w": WEIGHTS}, ["com.microsoft"])
    with pytest.raises(ci.UnsupportedError, match="ScaledSiLU"):
        ci.compile(model)
    engine = ci.compile(model, fallback="onnxruntime")
    for each, x in ((engine, X), (engine, np.tile(X, (3, 1))), (pickle.loads(pickle.dumps(engine)), X)):
        assert_allclose(each(x=x)["y"], onnxruntime_outputs(model, {"x": x})[0], atol=1e-6)
    assert engine.fallback_nodes == ["lacking", "lacking too"]


def test_the_file_may_be_newer_than_onnxruntime(ci, tmp_path):
    node = helper.make_node("SampleOp", ["x"], ["y"], domain="com.microsoft")
    ends = {"x": (TensorProto.FLOAT, ["n", 4])}, {"y": (TensorProto.FLOAT, ["n", 4])}
    model = onnx.load(save_model(tmp_path / "m.onnx", [node], *ends, {}, ["com.microsoft"]))
    model.ir_version = 99
    onnx.save(model, tmp_path / "m.onnx")
    assert_allclose(ci.compile(tmp_path / "m.onnx", fallback="onnxruntime")(x=X)["y"], X)


def with_fallback(ci, folder, text, **options):
    """In `text`, Lacking is an operator that only ONNX Runtime has."""
    model = parse(text.replace("Lacking", "com.microsoft.ScaledSiLU"))
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, folder / "m.onnx")
    engine = ci.compile(folder / "m.onnx", fallback="onnxruntime", device="cpu", effort=0, **options)
    assert isinstance(engine, ci.MixedEngine)
    return engine


def assert_matches_onnxruntime(engine, folder, **feeds):
    results = engine(**feeds).values()
    for result, expected in zip(results, onnxruntime_outputs(folder / "m.onnx", feeds), strict=True):
        assert_allclose(result, expected, atol=1e-6, strict=True)


@pytest.mark.parametrize("bad", [X.astype(np.float64), X[0], X.T, "text"])
def test_a_bad_first_call_is_refused_and_forgotten(ci, tmp_path, bad):
    engine = with_fallback(ci, tmp_path, "(float[n, 4] x) => (float[n, 4] y) { a = Relu(x) y = Lacking(a) }")
    with pytest.raises(ci.InvalidError, match=r"input 'x' is .*, but the model takes float32 \[\?, 4\]"):
        engine(x=bad)
    assert_matches_onnxruntime(engine, tmp_path, x=X)
    assert engine.fallback_nodes == ["y"]


def test_so_is_one_that_only_a_part_can_tell_from_a_good_one(ci, tmp_path):
    text = """(float[m, k] x, int64[n] ids) => (float[n, 1] y) <float[4, 1] w = {1, 2, 3, 4}> {
      a = Lacking(x)
      b = MatMul(a, w)
      y = Gather(b, ids)
    }"""
    engine = with_fallback(ci, tmp_path, text)
    for x, ids, saying in ((X.T, [0], "MatMul node 'b'"), (X, [9], "out of range")):
        with pytest.raises(ci.InvalidError, match=saying):
            engine(x=x, ids=np.int64(ids))
    assert_matches_onnxruntime(engine, tmp_path, x=X, ids=np.int64([1, 0]))
    assert engine.fallback_nodes == ["a"]


@pytest.mark.parametrize(
    "text",
    [
        "(float[1, 4] x) => (float[4] y) { a = Lacking(x) y = Squeeze(a) }",
        "(float[1, 4] x) => (float[1, 4] y, float[2] k) <float[2] k = {1, 2}> { y = Lacking(x) }",
        "(float[1, 4] x) => (float[1, 4] y, float[1, 4] x) { y = Lacking(x) }",
        """(float[1, 4] x) => (float[1, 1, 1] y) <int64[1] axis = {0}> {
          a = Lacking(x)
          image = Unsqueeze(a, axis)
          y = Conv(image, image)
        }""",
    ],
    ids=["squeeze", "initializer", "input", "computed weights"],
)
def test_fixed_shapes_and_outputs_that_no_node_gives(ci, tmp_path, text):
    engine, x = with_fallback(ci, tmp_path, text), X[:1].copy()
    for result in engine(x=x).values():
        result[...] = 0
    assert_array_equal(x, X[:1])
    assert_matches_onnxruntime(engine, tmp_path, x=x)
    assert len(engine.fallback_nodes) == 1


def test_extents_that_depend_on_data_may_change(ci, tmp_path):
    text = """(float[2, 4] x) => (float[2, n] y) {
      a = NonZero(x)
      b = Cast<to = 1>(a)
      c = Lacking(b)
      y = Neg(c)
    }"""
    engine = with_fallback(ci, tmp_path, text)
    for x in (X, X * (X > 2), 0 * X):
        assert_matches_onnxruntime(engine, tmp_path, x=x)
    assert engine.fallback_nodes == ["c"]


@pytest.mark.parametrize(
    "text",
    [
        "(float[n, 4] x) => (float[] y) { a = Lacking(x) s = Squeeze(a) y = Transpose(s) }",
        """(float[n, 4] x) => (float[] y) {
          rows = SplitToSequence(x)
          a = Lacking(x)
          more = SequenceInsert(rows, a)
          y = ConcatFromSequence<axis = 0>(more)
        }""",
    ],
    ids=["rank", "sequence"],
)
def test_the_framework_runs_what_a_compiled_part_cannot(ci, tmp_path, text):
    engine = with_fallback(ci, tmp_path, text)
    with pytest.warns(ci.CastironWarning, match="ONNX Runtime also runs"):
        for x in (X, X[:1], X):
            assert_matches_onnxruntime(engine, tmp_path, x=x)
    assert "y" in engine.fallback_nodes


@pytest.mark.filterwarnings("ignore:ONNX Runtime also runs")
@pytest.mark.parametrize("shape", ["1, 4", "n, 4"], ids=["compiled", "in the framework"])
def test_random_nodes_in_different_parts_draw_different_numbers(ci, tmp_path, shape):
    text = f"""(float[{shape}] x) => (float[] a, float[] b, float[] c) {{
      x0 = Squeeze(x) a = RandomNormalLike(x0)
      x1 = Lacking(x) s1 = Squeeze(x1) b = RandomNormalLike(s1)
      t1 = Mul(x1, b) x2 = Lacking(t1) s2 = Squeeze(x2) c = RandomNormalLike(s2)
    }}"""

    def draws(engine):
        return [result.tobytes() for _ in range(2) for result in engine(x=X[:1]).values()]

    engine = with_fallback(ci, tmp_path, text, seed=1)
    first = draws(engine)
    assert draws(pickle.loads(pickle.dumps(engine))) == first
    others = [
        each for seed in (2, None, None) for each in draws(with_fallback(ci, tmp_path, text, seed=seed))
    ]
    assert len({*first, *others}) == 24


def test_a_pickle_does_not_depend_on_the_models_file(ci, tmp_path):
    stored = pickle.dumps(
        with_fallback(ci, tmp_path, "(float[n, 4] x) => (float[n, 4] y) { y = Lacking(x) }")
    )
    expected = onnxruntime_outputs(tmp_path / "m.onnx", {"x": X})[0]
    with_fallback(ci, tmp_path, "(float[n, 4] x) => (float[n, 4] y) { a = Lacking(x) y = Neg(a) }")
    assert_array_equal(pickle.loads(stored)(x=X)["y"], expected)


def test_a_model_that_needs_no_fallback_is_one_plan(ci, dense_model):
    engine = ci.compile(dense_model, fallback="onnxruntime")
    assert isinstance(engine, ci.Engine)
    assert engine.fallback_nodes == []


def test_tensorflow_runs_only_what_is_lacking(ci, tmp_path):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.w = tf.Variable(WEIGHTS)

    def function(x):
        product = tf.tanh(x @ module.w / 20)
        q, r = tf.linalg.qr(product, name="lacking")
        return {"y": tf.abs(r), "z": q @ r + product}

    module.serve = tf.function(function, input_signature=[tf.TensorSpec([None, 4])])
    tf.saved_model.save(module, str(tmp_path / "saved"), module.serve)
    engine = ci.compile(tmp_path / "saved", fallback="tensorflow")
    with pytest.raises(ci.InvalidError, match="float64"):
        engine(x=X.astype(np.float64))
    for each, x in ((engine, X), (engine, np.vstack([X, X * X])), (pickle.loads(pickle.dumps(engine)), X)):
        for name, expected in function(x).items():
            assert_allclose(each(x=x)[name], expected, atol=1e-5)
    assert [name.rpartition("/")[2] for name in engine.fallback_nodes] == ["lacking"]


def test_tensorflows_constant_outputs_and_seeded_random_nodes(ci, tmp_path):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        k = tf.constant([1.0, 2.0], name="k")
        alpha = tf.multiply(tf.compat.v1.placeholder(tf.float32, [2], name="x"), k)
        for name in "ab":
            tf.raw_ops.RandomGamma(shape=[3], alpha=alpha, name=name)
    (model := tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    options = {"fallback": "tensorflow", "outputs": ["a", "b", "k"], "device": "cpu"}
    first, again, other = (ci.compile(model, seed=seed, **options)(x=X[0, :2]) for seed in (1, 1, 2))
    assert_array_equal(first["k"], [1, 2])
    assert_array_equal([first["a"], first["b"]], [again["a"], again["b"]])
    assert len({each[name].tobytes() for each in (first, other) for name in "ab"}) == 4
