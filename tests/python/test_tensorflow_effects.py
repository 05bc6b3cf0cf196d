"""Checks, updates of variables and random numbers, in models that TensorFlow itself writes and runs."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

X = np.float32([1, 2, 3])
COUNT = 20000


@pytest.fixture
def export(ci, tmp_path):
    """Gives the engine of a function of `x`, which reads the variables of `module`."""

    def engine_of(function, spec=None, module=None):
        spec = spec or tf.TensorSpec([None], tf.float32)
        signature = tf.function(lambda x: function(x)).get_concrete_function(
            tf.TensorSpec.from_spec(spec, "x")
        )
        tf.saved_model.save(module or tf.Module(), tmp_path / "model", signatures=signature)
        return ci.compile(tmp_path / "model", device="cpu", effort=0)

    return engine_of


@pytest.fixture
def freeze(ci, tmp_path):
    """The same for a GraphDef with the Switch and Merge nodes of TensorFlow 1, whose output is `output_0`."""

    def engine_of(function):
        v1.disable_control_flow_v2()
        try:
            with tf.Graph().as_default() as graph:
                tf.identity(function(v1.placeholder(tf.float32, [None], "x")), "output_0")
        finally:
            v1.enable_control_flow_v2()
        (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
        return ci.compile(tmp_path / "graph.pb", device="cpu", effort=0, outputs=["output_0"])

    return engine_of


@pytest.fixture(params=["export", "freeze"])
def either(request):
    return request.getfixturevalue(request.param)


def after(check, x):
    with tf.control_dependencies([check]):
        return -x


def test_an_assertion_on_values_fails_the_run(ci, either):
    engine = either(lambda x: after(tf.debugging.assert_positive(x, "a price {} is negative"), x))
    assert_array_equal(engine(x=X)["output_0"], -X)
    with pytest.raises(ci.InvalidError, match=r"a price \{} is negative"):
        engine(x=X - 2)


def test_an_assertion_on_shapes_adds_no_step(ci, castiron, either):
    engine = either(lambda x: after(tf.debugging.Assert(tf.size(x) < 4, ["too long", x]), x))
    assert_array_equal(engine(x=X)["output_0"], -X)
    with pytest.raises(ci.InvalidError, match="too long"):
        engine(x=np.tile(X, 2))
    engine.save(castiron.folder / "plan")
    steps = json.loads(castiron("inspect", "plan", "--json").stdout)["variants"][0]["steps"]
    assert [step["kind"] for step in steps] == ["loop"]


@pytest.mark.parametrize("is_read", [True, False])
def test_an_assertion_in_a_branch_fails_only_there(ci, either, is_read):
    def function(x):
        chosen = tf.cond(x[0] > 0, lambda: x * 1, lambda: after(tf.debugging.Assert(False, ["no way"]), x))
        return -chosen if is_read else after(chosen, x)

    engine = either(function)
    assert_array_equal(engine(x=X)["output_0"], -X)
    with pytest.raises(ci.InvalidError, match="no way"):
        engine(x=-X)


def test_an_assertion_in_a_loop_sees_every_iteration(ci, either):
    def step(i, x):
        return i + 1, 2 * after(tf.debugging.assert_less(x, 20.0, "too large"), x)

    engine = either(lambda x: tf.while_loop(lambda i, _: i < 3, step, [0, x])[1])
    assert_array_equal(engine(x=X)["output_0"], -8 * X)
    with pytest.raises(ci.InvalidError, match="too large"):
        engine(x=2 * X)


def test_numerics_and_shapes_are_checked(ci, either):
    engine = either(lambda x: tf.debugging.check_numerics(1 / tf.ensure_shape(x, [3]), "inverse"))
    assert_allclose(engine(x=X)["output_0"], 1 / X)
    with pytest.raises(ci.InvalidError, match="inverse"):
        engine(x=X - 1)
    with pytest.raises(ci.InvalidError, match=r"shape \[3\]"):
        engine(x=X[:2])


def with_variables():
    module = tf.Module()
    module.total, module.scale = tf.Variable(0.0, name="total"), tf.Variable(2.0, name="scale")
    return module


def add_before(module, x):
    module.total.assign_add(1.0)
    return x + module.total


def add_after(module, x):
    y = x + module.total
    module.total.assign_add(1.0)
    return y


def add_in_a_call(module, x):
    y = x + module.total
    tf.function(lambda: module.total.assign_add(1.0))()
    return y


def add_in_a_branch(module, x):
    tf.cond(x[0] > 0, lambda: module.total.assign(1.0), lambda: 0.0)
    return x + module.total


def add_in_a_loop(module, x):
    tf.while_loop(lambda i: i < 3, lambda i: [after(module.total.assign_add(1.0), -i) + 1], [0])
    return tf.cond(module.total > 4, lambda: x, lambda: -x)


def add_in_a_branch_of_a_loop(module, x):
    for i in tf.range(3):
        if x[i] > 1:
            module.total.assign_sub(x[i] * module.scale)
        else:
            module.scale.assign(module.scale * 0.5 + module.total)
    return x * module.total


def set_and_add_in_a_case(module, x):
    module.scale.assign(3.0)
    cases = [lambda: module.scale.assign_add(module.total), lambda: module.total.assign(x[1])]
    tf.switch_case(tf.cast(x[0] > 0, tf.int32), cases)
    return x * module.scale


def count_and_scatter(module, x):
    module.ring.scatter_update(tf.IndexedSlices(x[:1], [module.count % 4]))
    module.ring.scatter_nd_sub([[0], [0]], x[1:])
    module.count.assign_add(1)
    return module.ring * 1


def append(module, x):
    module.log.assign(tf.concat([module.log, x], 0))
    return tf.reduce_mean(module.log)


@pytest.mark.parametrize(
    "function",
    [
        add_before,
        add_after,
        add_in_a_call,
        add_in_a_branch,
        add_in_a_loop,
        add_in_a_branch_of_a_loop,
        set_and_add_in_a_case,
        count_and_scatter,
        append,
    ],
)
def test_an_update_that_reaches_an_output_becomes_state(export, tmp_path, function):
    module = with_variables()
    module.ring, module.count = tf.Variable([1.0, 2, 3, 4], name="ring"), tf.Variable(1, name="count")
    module.log = tf.Variable([7.0], shape=[None], name="log")
    engine = export(lambda x: function(module, x), module=module)
    context = engine.context()
    for _ in range(2):
        saved = tf.saved_model.load(tmp_path / "model")
        for x in (-X, X, 2 * X, -X, X - 1, X):
            expected = saved.signatures["serving_default"](x=tf.constant(x))["output_0"]
            assert_allclose(context(x=x)["output_0"], expected, rtol=1e-6)
        context.reset_state()
    assert len(engine.states) <= 2


def test_a_stateful_lstm_matches_over_ten_calls(ci, tmp_path):
    keras = pytest.importorskip("keras")
    layers = [keras.layers.LSTM(8, stateful=True, return_sequences=True), keras.layers.GRU(4, stateful=True)]
    model = keras.Sequential([keras.Input(batch_shape=(2, 5, 3)), *layers, keras.layers.Dense(2)])
    model.export(tmp_path / "model", verbose=False)
    saved = tf.saved_model.load(tmp_path / "model")
    engine = ci.compile(tmp_path / "model", device="cpu", effort=0)
    assert len(engine.states) == 3
    context = engine.context()
    for x in np.random.default_rng(0).normal(size=(10, 2, 5, 3)).astype(np.float32):
        assert_allclose(context(x)["output_0"], saved.serve(x), atol=1e-6)


def test_an_update_that_cannot_become_state_is_refused(ci, export):
    module = with_variables()

    def descend(x):
        tf.raw_ops.ResourceApplyGradientDescent(var=module.total.handle, alpha=0.5, delta=x[0])
        return x + module.total

    with pytest.raises(ci.UnsupportedError, match=r"variable 'total'.*GradientDescent.*as an input"):
        export(descend, module=module)


def test_a_fallback_drops_no_update(ci, export, tmp_path):
    module = with_variables()
    with pytest.raises(ci.UnsupportedError, match="Lgamma"):
        export(lambda x: add_after(module, tf.math.lgamma(x)), module=module)
    with pytest.raises(ci.UnsupportedError, match="keeps no state"):
        ci.compile(tmp_path / "model", device="cpu", fallback="tensorflow")


def test_an_update_that_reaches_no_output_is_left_out(export):
    module = with_variables()

    @tf.function
    def scale_and_count(x):
        module.total.assign(module.total + tf.reduce_sum(x))
        return x * module.scale, module.total / 2

    assert_array_equal(export(lambda x: scale_and_count(x)[0], module=module)(x=X)["output_0"], 2 * X)


def test_random_operators_have_their_distributions(export):
    def draw(x):
        shape = tf.shape(x)
        return {
            "uniform": tf.random.uniform(shape, -1, 3),
            "half": tf.random.uniform(shape, dtype=tf.float16),
            "integers": tf.random.uniform(shape, -2, 2, tf.int32),
            "normal": tf.random.normal(shape, 3, 2),
            "seeded": tf.random.normal(shape, seed=7),
            "truncated": tf.random.truncated_normal(shape),
            "classes": tf.random.categorical([[0, -100, np.log(3)]], shape[0])[0],
            "shuffled": tf.random.shuffle(x),
        }

    engine, x = export(draw), np.arange(COUNT, dtype=np.float32)
    drawn, again = engine(x=x), engine(x=x)
    moments = {"uniform": (1, 1.155), "half": (0.5, 0.289), "normal": (3, 2), "truncated": (0, 0.880)}
    for name, (mean, deviation) in {**moments, "seeded": (0, 1)}.items():
        values = drawn[name].astype(float)
        assert_allclose([values.mean(), values.std()], [mean, deviation], atol=0.05 * deviation, err_msg=name)
    assert 0 <= drawn["half"].min() < drawn["half"].max() < 1
    assert 1.98 < abs(drawn["truncated"]).max() <= 2
    assert_allclose(np.bincount(drawn["integers"] + 2) / COUNT, [0.25] * 4, atol=0.02)
    assert_allclose(np.bincount(drawn["classes"]) / COUNT, [0.25, 0, 0.75], atol=0.02)
    assert_array_equal(np.sort(drawn["shuffled"]), x)
    correlations = np.corrcoef([x, *drawn.values(), *again.values()])
    assert abs(correlations - np.eye(len(correlations))).max() < 0.05


def test_each_iteration_draws_anew(either):
    def step(i, total):
        return i + 1, total + tf.random.normal(tf.shape(total))

    engine = either(lambda x: tf.while_loop(lambda i, _: i < 9, step, [0, x])[1])
    assert_allclose(engine(x=np.zeros(COUNT, np.float32))["output_0"].std(), 3, rtol=0.05)


@pytest.mark.parametrize("seed_type", [tf.int32, tf.int64])
def test_stateless_operators_give_the_numbers_of_tensorflow(export, seed_type):
    def draw(seed):
        shape, uniform = [3, 7], tf.random.stateless_uniform
        drawn = {"first": tf.raw_ops.StatelessRandomUniform(shape=shape, seed=seed)}
        for dtype in (tf.float16, tf.float32, tf.float64):
            drawn[f"uniform_{dtype.name}"] = uniform(shape, seed, dtype=dtype)
            drawn[f"normal_{dtype.name}"] = tf.random.stateless_normal(shape, seed, dtype=dtype)
        for dtype in (tf.int32, tf.int64):
            drawn[f"range_{dtype.name}"] = uniform(shape, seed, -5, 1000, dtype)
            drawn[f"words_{dtype.name}"] = uniform(shape, seed, None, None, dtype)
        return drawn

    engine = export(draw, tf.TensorSpec([2], seed_type))
    for seed in np.array([[0, 0], [-3, 2**31 - 1]], seed_type.as_numpy_dtype):
        actual = engine(x=seed)
        for name, expected in draw(seed).items():
            if name.startswith("normal"):
                tolerance = 8 * np.finfo(actual[name].dtype).eps
                assert_allclose(actual[name], expected.numpy(), atol=2 * tolerance, err_msg=name, strict=True)
            else:
                assert_array_equal(actual[name], expected.numpy(), name, strict=True)


@pytest.mark.parametrize(
    ("draw", "saying"),
    [
        (lambda seed: tf.random.stateless_truncated_normal([3], seed), "would not be TensorFlow's"),
        (lambda seed: tf.random.stateless_uniform([3], seed, alg="threefry"), "not Philox"),
    ],
)
def test_stateless_numbers_that_would_differ_are_refused(ci, export, draw, saying):
    with pytest.raises(ci.UnsupportedError, match=saying):
        export(draw, tf.TensorSpec([2], tf.int32))


def test_generators_draw_anew_in_each_run(export):
    keras = pytest.importorskip("keras")
    module = tf.Module()
    dropout, noise, seeds = (
        keras.layers.Dropout(0.25),
        keras.layers.GaussianNoise(0.5),
        keras.random.SeedGenerator(1),
    )
    module.generator = tf.random.Generator.from_seed(1)
    module.states = [each.value for each in (*dropout.variables, *noise.variables, seeds.state)]

    def draw(x):
        return {
            "dropped": dropout(x, training=True),
            "dropped_again": dropout(x, training=True),
            "noisy": noise(x, training=True),
            "truncated": keras.random.truncated_normal(tf.shape(x), seed=seeds),
            "generated": module.generator.normal(tf.shape(x)),
        }

    engine, x = export(draw, module=module), np.ones(COUNT, np.float32)
    drawn, again = engine(x=x), engine(x=x)
    assert_allclose(np.unique(drawn["dropped"]), [0, 4 / 3], rtol=1e-6)
    assert_allclose(np.mean(drawn["dropped"] == 0), 0.25, atol=0.02)
    assert_allclose(
        [drawn[name].std() for name in ("noisy", "truncated", "generated")], [0.5, 0.88, 1], rtol=0.05
    )
    correlations = np.corrcoef([*drawn.values(), *again.values()])
    assert abs(correlations - np.eye(len(correlations))).max() < 0.05


@pytest.mark.parametrize("flags", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_nearest_resize_takes_the_pixels_of_tensorflow(export, flags):
    def resize(sizes):
        image = tf.reshape(tf.range(sizes[0]), [1, 1, -1, 1])
        return tf.raw_ops.ResizeNearestNeighbor(images=image, size=[1, sizes[1]], **flags)

    engine = export(resize, tf.TensorSpec([2], tf.int32))
    for sizes in np.int32([[old, new] for old in range(1, 48, 3) for new in range(1, 84, 3)]):
        assert_array_equal(engine(x=sizes)["output_0"], resize(sizes).numpy(), str(sizes))


def test_bad_indices_are_ignored_on_request(export):
    def move(indices):
        data, policy = tf.reshape(tf.range(1.0, 13), [2, 3, 2]), {"bad_indices_policy": "IGNORE"}
        rows = tf.raw_ops.GatherNd(params=data, indices=indices, **policy)
        return rows, tf.raw_ops.TensorScatterAdd(tensor=data, indices=indices, updates=rows + 1, **policy)

    indices = np.int32([[1, 2], [2, 0], [0, -1], [0, 0]])
    actual = export(move, tf.TensorSpec([None, 2], tf.int32))(x=indices)
    for position, expected in enumerate(move(indices)):
        assert_array_equal(actual[f"output_{position}"], expected.numpy())
