"""Plans that earlier releases wrote. Never build these files again: a release adds its own."""

from pathlib import Path

import numpy as np
import pytest
from cli_models import DIGITS

PLANS = Path(__file__).parents[1] / "plans"


@pytest.mark.parametrize("name", ["digits-format1-fp32.plan", "digits-format1-int8.plan"])
@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_it_still_classifies(castiron, tmp_path, name, device):
    table = np.loadtxt(DIGITS.with_name("held_out.txt"), np.float32)
    np.save(tmp_path / "x.npy", table[:, 1:].reshape(-1, 1, 8, 8))
    castiron("run", PLANS / name, "--device", device, "--feed", "image=x.npy", "--fetch", "logits=y.npy")
    assert np.sum(np.load(tmp_path / "y.npy").argmax(1) == table[:, 0]) == 357


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_format_2_still_draws_and_hides(castiron, tmp_path, device):
    """`y` is attention with keys `k`, whose last a filled mask hides; `noise` is uniform."""
    x = np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 4, 8)
    keys = x.copy()
    keys[0, 3] = np.nan
    np.savez(tmp_path / "in.npz", x=x, k=keys)
    words = ("run", PLANS / "sampling-format2.plan", "--device", device, "--feed", "in.npz")
    draws = []
    for seed in (1, 1, 2):
        castiron(*words, "--seed", seed, "--fetch", "y=y.npy", "--fetch", "noise=noise.npy")
        draws.append(np.load(tmp_path / "noise.npy").tolist())
    assert draws[0] == draws[1] != draws[2]
    weights = np.exp(x @ x[:, :3].swapaxes(1, 2))
    expected = weights / weights.sum(-1, keepdims=True) @ x[:, :3]
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_format_3_still_swaps_grows_and_packs(castiron, tmp_path, device):
    """It has a tied FP16 table, a Winograd convolution, and a loop that turns a state and appends it."""

    def pattern(*shape):
        return np.float32((np.arange(np.prod(shape)).reshape(shape) % 7 - 3) / 8)

    ids, image, states = np.array([5, 1000]), pattern(1, 16, 16, 16), [np.float32([[1, 2, 3, 4]])]
    np.savez(tmp_path / "in.npz", ids=ids, image=image, start=states[0], steps=np.int64(5))
    for _ in range(5):
        states.append(states[-1] @ pattern(4, 4))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image[0], ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2)
    )
    expected = {
        "logits": pattern(1024, 64)[ids] @ pattern(1024, 64).T,
        "blurred": np.einsum("cyxij,fcij->fyx", windows, pattern(16, 16, 3, 3))[None],
        "last": states[-1],
        "history": np.concatenate(states),
    }
    plan, fetches = PLANS / "in-place-format3.plan", (f"--fetch={name}={name}.npy" for name in expected)
    castiron("run", plan, "--device", device, "--feed", "in.npz", *fetches)
    for name, array in expected.items():
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), array, atol=1e-4, err_msg=name)
    text = castiron("inspect", plan, "--list").stdout
    assert "--precision fp16" in text
    assert "table: 131.1 kB" in text


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_format_3_still_folds_and_packs_new_weights(ci, device):
    """It is stripped: y = relu((x @ w + b) * gamma), in FP16 on a GPU."""
    x, w = (np.float32(np.sin(np.arange(rows * 40))).reshape(rows, 40) for rows in (3, 40))
    weights = {"w": w, "b": w[1] * 2, "gamma": w[2] + 0.5}
    y = ci.load(PLANS / "stripped-format3.plan", device, weights_from=weights)(x)["y"]
    np.testing.assert_allclose(y, np.maximum((x @ w + weights["b"]) * weights["gamma"], 0), atol=0.03)


def test_format_3_still_keeps_state_and_blocks(ci):
    """It appends each row to one state, writes it into another at `at`, and multiplies by 4-bit weights."""
    weights = np.float32(np.arange(64 * 512).reshape(64, 512) % 13 - 6) / 8
    context = ci.load(PLANS / "state-format3.plan", "cpu").context()
    rows = np.linspace(-1, 1, 3 * 64, dtype=np.float32).reshape(3, 64)
    for count, row in enumerate(rows, 1):
        y = context(x=row[None], at=np.int64([[count]]))["y"]
        np.testing.assert_allclose(y, rows[:count] @ weights, atol=1e-5)
        with pytest.raises(ci.InvalidError, match="out of range"):
            context(x=row[None], at=np.int64([[4]]))
    np.testing.assert_array_equal(context.read_state("past_ring"), [0 * rows[0], *rows])
