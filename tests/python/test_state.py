"""Plans that keep state, from Python and from the command line."""

import copy
import json
import subprocess

import numpy as np
import onnx
import pytest
from conftest import PROGRAM
from numpy.testing import assert_allclose, assert_array_equal
from onnx_compare import expected_results, parse
from test_drivers import machine

# `y` sums all that has been appended, and `Total` all that has been fed.
APPENDING = """(float[batch, n, 2] x, float[batch, past, 2] past_x) => (y, present_x) <int64[1] axes = {1}> {
    present_x = Concat<axis = 1>(past_x, x)
    y = ReduceSum<keepdims = 0>(present_x, axes) }"""
SUMMING = (
    "(float[batch, 2] x, float[batch, 2] Total) => (y, TotalN) { TotalN = Add(Total, x)  y = Neg(TotalN) }"
)
BOUNDS = {"x": ((1, 1, 2), (1, 1, 2), (4, 8, 2)), "past_x": ((1, 0, 2), (1, 2, 2), (4, 6, 2))}


def saved(graph, path, opset=21):
    onnx.save(parse(graph, opset), path)
    return path


def rows(*values):
    return np.float32(values).reshape(len(values), 1, 1).repeat(2, 2)


@pytest.fixture
def engine(ci, tmp_path):
    model = saved(APPENDING, tmp_path / "m.onnx")
    return ci.compile(model, device="cpu", states={"present_*": "past_*"}, shapes=BOUNDS)


def test_each_context_has_its_own(ci, engine):
    assert [port.name for port in engine.inputs + engine.outputs] == ["x", "y"]
    assert [(each.name, each.length_axis, each.axes[1].max) for each in engine.states] == [("past_x", 1, 6)]
    first, second = engine.context(), engine.context()
    assert [first(rows(n))["y"][0, 0] for n in (1, 2, 3)] == [1, 3, 6]
    assert second(x=rows(5))["y"][0, 0] == 5
    with pytest.raises(ci.InvalidError, match=r"'past_x'.*engine.context\(\)"):
        engine(rows(1))


def test_it_is_read_written_copied_cut_and_reordered(engine):
    context = engine.context()
    context(rows(1, 10))
    context(rows(2, 20))
    assert context.state_shape("present_x") == (2, 2, 2)
    twin, before = copy.deepcopy(context), context.read_state("past_x")
    assert_array_equal(before[..., 0], [[1, 2], [10, 20]])
    context.reorder_state(np.array([1, 1, 0]))
    context.truncate_state(1)
    assert_array_equal(context(rows(1, 2, 3))["y"][:, 0], [11, 12, 4])
    context.write_state("past_x", -before[::-1])
    assert_array_equal(context(rows(0, 0))["y"][:, 0], [-30, -3])
    assert_array_equal(twin(rows(0, 0))["y"][:, 0], [3, 30])
    twin.reset_state()
    assert_array_equal(twin(rows(4))["y"], [[4, 4]])


@pytest.mark.parametrize(
    ("mistake", "saying"),
    [
        (lambda context: context(np.ones((1, 6, 2), np.float32)), "'past_x' 7 long on axis 1.*capacity is 6"),
        (lambda context: context(rows(1, 2)), "state 'past_x'"),
        (
            lambda context: context.run({"x": rows(1, 2)}, {"y": np.zeros((2, 2), np.float32)}),
            "state 'past_x'",
        ),
        (lambda context: context.run({"x": rows(1)}, {"y": np.zeros(3, np.float32)}), "output 'y'"),
        (lambda context: context.write_state("past_x", np.ones((1, 1, 2))), "is float32.*float64"),
        (lambda context: context.write_state("past_x", np.ones((1, 9, 2), np.float32)), "capacity is 6"),
        (lambda context: context.read_state("x"), "no state 'x'.*'past_x'"),
        (lambda context: context.truncate_state(-1), "from 0"),
        (lambda context: context.reorder_state([1]), "no row 1"),
    ],
)
def test_a_mistake_leaves_it_as_it_was(ci, engine, mistake, saying):
    context, y = engine.context(), np.zeros((1, 2), np.float32)
    context.run({"x": rows(3)}, {"y": y})
    with pytest.raises(ci.InvalidError, match=saying):
        mistake(context)
    assert_array_equal(context(rows(4))["y"], [[7, 7]])
    assert_array_equal(y, [[3, 3]])


def test_without_a_bound_it_grows(ci, tmp_path):
    context = ci.compile(
        saved(APPENDING, tmp_path / "m.onnx"), device="cpu", states={"present_x": "past_x"}
    ).context()
    totals = [context(rows(1, 2))["y"][:, 0] for _ in range(1100)]
    assert_array_equal(totals, np.arange(1, 1101)[:, None] * [1, 2])


def test_a_fixed_one_starts_as_zeros(ci, tmp_path):
    context = ci.compile(
        saved(SUMMING, tmp_path / "m.onnx"), device="cpu", states={"TotalN": "Total"}
    ).context()
    assert [context(np.ones((3, 2), np.float32))["y"][2, 1] for _ in range(3)] == [-1, -2, -3]


def test_tensor_scatter_writes_in_place(ci, tmp_path):
    graph = """(float[2, n, 4] x, int64[2] at, float[2, 8, 4] cache) => (y, next_cache) {
        next_cache = TensorScatter(cache, x, at)  y = ReduceSum<keepdims = 0>(next_cache) }"""
    model = saved(graph, tmp_path / "m.onnx", 24)
    notes = []
    context = ci.compile(model, device="cpu", states={"next_cache": "cache"}, on_note=notes.append).context()
    assert not [note for note in notes if "slow path" in note]
    assert context(np.ones((2, 3, 4), np.float32), np.int64([0, 2]))["y"] == 24
    with pytest.raises(ci.InvalidError, match="out of range"):
        context(np.full((2, 2, 4), 9, np.float32), np.int64([1, 7]))
    assert context(np.full((2, 1, 4), 2, np.float32), np.int64([0, 5]))["y"] == 36


def test_group_query_attention_keeps_its_cache(ci, tmp_path):
    model = parse("""(float[1, n, 64] q, float[1, n, 32] k, int32[1] last, int32 total,
        float[1, 2, past, 16] past_k, float[1, 2, past, 16] past_v) => (y, present_k, present_v) {
        v = Neg(k)
        y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
            q, k, v, past_k, past_v, last, total) }""")
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    context = ci.compile(model, device="cpu", states={"present_*": "past_*"}).context()
    random, length = np.random.default_rng(0), 0
    keys = values = np.zeros((1, 2, 0, 16), np.float32)
    for count in (5, 1, 1, 1):
        length += count
        feeds = {
            name: random.normal(size=(1, count, width)).astype(np.float32)
            for name, width in (("q", 64), ("k", 32))
        }
        feeds |= {"last": np.int32([length - 1]), "total": np.array(length, np.int32)}
        y, keys, values = expected_results(model, feeds | {"past_k": keys, "past_v": values})
        assert_allclose(context(**feeds)["y"], y, atol=1e-5)
    assert_array_equal(context.read_state("past_v"), values)


@pytest.mark.parametrize(
    ("pair", "saying"),
    [
        ("present_y=past_x", ["no output 'present_y'", "'present_x'"]),
        ("present_*=old_*", ["no input 'old_x'", "'past_x'"]),
        ("present_*=past_x", ["one * on each side"]),
        ("y=past_x", ["output 'y' is", "input 'past_x'"]),
    ],
)
def test_a_wrong_pair_is_refused(castiron, tmp_path, pair, saying):
    castiron.refuses(
        "build", saved(APPENDING, tmp_path / "m.onnx"), "-o", "m.plan", "--state", pair, saying=saying
    )


@pytest.mark.parametrize(("graph", "pair"), [(APPENDING, "present_x=past_x"), (SUMMING, "TotalN=Total")])
def test_build_points_out_likely_pairs(castiron, tmp_path, graph, pair):
    words = ("build", saved(graph, tmp_path / "m.onnx"), "-o", "m.plan", "--device=cpu")
    assert pair in castiron(*words).stderr
    assert pair not in castiron(*words, "--state", pair).stderr
    assert f"right  '{pair.partition('=')[0]}'" in castiron("verify", "m.plan", "--model", "m.onnx").stdout


def test_the_commands_know_of_state(castiron, engine, tmp_path):
    engine.save(tmp_path / "m.plan")
    assert "state    past_x: float32[batch=1..4, past=0..6, 2]" in castiron("inspect", "m.plan").stdout
    assert (
        json.loads(castiron("inspect", "m.plan", "--json").stdout)["variants"][0]["states"][0]["length_axis"]
        == 1
    )
    np.savez(tmp_path / "in.npz", x=rows(1), past_x=rows(2))
    castiron("run", "m.plan", "--feed", "in.npz", "--fetch", "y=y.npy")
    assert_array_equal(np.load(tmp_path / "y.npy"), [[3, 3]])
    words = ("bench", "m.plan", "--duration=0.01", "--json", "--profile", "--streams=2")
    assert json.loads(castiron(*words).stdout)["state_lengths"] == [2, 5]
    assert json.loads(castiron(*words, "--shape=past_x=1x4x2").stdout)["state_lengths"] == [4, 5]
    runner = [PROGRAM.with_name("castiron-run"), tmp_path / "m.plan", "--bench", "--duration=0.05"]
    assert "throughput" in subprocess.check_output(runner, text=True)


def test_one_graph_serves_every_length(castiron, tmp_path):
    words = ("--state=present_x=past_x", "--shape=x=1x1x2", "--shape=past_x=1x0x2,1x9x2,1x99x2", "--effort=0")
    card = machine(cuda=13000)
    castiron(
        "build",
        saved(APPENDING, tmp_path / "m.onnx"),
        "-o",
        "m.plan",
        "--no-fallback",
        "--target=sm_90",
        *words,
    )
    calls = castiron("bench", "m.plan", "--duration=0.01", env=card).stderr
    # Trial runs on the host's inputs come before the timed ones.
    assert 1 <= calls.count("captured") <= 2
    assert calls.count("patched") >= calls.count("replayed") > 90
