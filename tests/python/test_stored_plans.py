"""Plans that earlier releases wrote. Never build these files again: a release adds its own."""

import os
from pathlib import Path

import numpy as np
import pytest
from cli_models import DIGITS

PLANS = Path(__file__).parents[1] / "plans"


@pytest.mark.parametrize("name", ["digits-format1-fp32.plan", "digits-format1-int8.plan"])
@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_it_still_classifies(castiron, tmp_path, name, device):
    if os.uname().machine != "x86_64":
        pytest.skip("the plan is for another processor")
    table = np.loadtxt(DIGITS.with_name("held_out.txt"), np.float32)
    np.save(tmp_path / "x.npy", table[:, 1:].reshape(-1, 1, 8, 8))
    castiron("run", PLANS / name, "--device", device, "--feed", "image=x.npy", "--fetch", "logits=y.npy")
    assert np.sum(np.load(tmp_path / "y.npy").argmax(1) == table[:, 0]) == 357
