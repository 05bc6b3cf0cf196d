"""Arm's INT8 kernels, on processors that QEMU emulates. scripts/check-arm runs these.

CASTIRON_ARM_RUN is the path of Arm's castiron-run. QEMU logs each instruction when it first comes to run it,
which shows what kernel was chosen.
"""

import os
import re
import subprocess

import numpy as np
import pytest
from cli_models import DIGITS, save_model
from onnx import TensorProto, helper

RUNNER = os.environ.get("CASTIRON_ARM_RUN")
pytestmark = pytest.mark.skipif(not RUNNER, reason="make check-arm runs these")

# The fixed bits of each instruction's encoding, and their values. QEMU cannot disassemble all of them.
ENCODINGS = {
    "smlal": (0xBFC0F400, 0x0F402000),  # By an int16 element.
    "sdot": (0xFFC0F400, 0x4F80E000),  # By an element.
    "smmla": (0xFFE0FC00, 0x4E80A400),
    "usmmla": (0xFFE0FC00, 0x4E80AC00),
}

# The processor, CASTIRON_CPU, and the instruction that multiplies int8 and uint8 activations.
MACHINES = [
    ("cortex-a53", "", "smlal", "smlal"),
    ("cortex-a53", "i8mm", "smlal", "smlal"),
    ("neoverse-n1", "", "sdot", "sdot"),
    ("max", "", "smmla", "usmmla"),
    ("max", "dotprod", "sdot", "sdot"),
    ("max", "baseline", "smlal", "smlal"),
]


@pytest.fixture
def emulate(tmp_path):
    def run(processor, limit, *words):
        command = ["qemu-aarch64", "-cpu", processor, "-d", "in_asm", "-D", "qemu.log", RUNNER, *words]
        environment = {**os.environ, "CASTIRON_CPU": limit}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )

    return run


@pytest.fixture
def outcome_on(emulate, tmp_path):
    """Runs m.plan on x.npy. Gives the output, and which of the ENCODINGS ran."""

    def run(processor, limit, x="x", y="y"):
        done = emulate(processor, limit, "m.plan", f"--feed={x}=x.npy", f"--fetch={y}=y.npy")
        assert done.returncode == 0, done.stderr
        log = (tmp_path / "qemu.log").read_text()
        words = {int(word, 16) for word in re.findall(r"^0x\w+: +(\w{8}) ", log, re.MULTILINE)}
        ran = {name for name, (mask, bits) in ENCODINGS.items() if any(w & mask == bits for w in words)}
        return np.load(tmp_path / "y.npy"), ran

    return run


def random_bytes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(dtype)


def gemm(dtype):
    """K takes several blocks, and ends in an odd quad. The last band and the last panel are not full."""
    x, weights = random_bytes(dtype, 11, 3204), random_bytes(np.int8, 3204, 37)
    return helper.make_node("MatMulInteger", ["x", "w"], ["y"]), x, weights, np.int32(x) @ weights


def convolution(dtype, channels):
    x, weights = random_bytes(dtype, 2, channels, 7, 9), random_bytes(np.int8, 21, channels, 3, 3)
    padded = np.pad(np.int32(x), ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    node = helper.make_node("ConvInteger", ["x", "w"], ["y"], pads=[1, 1, 1, 1])
    return node, x, weights, np.einsum("ncyxij,fcij->nfyx", windows, weights)


LAYERS = {
    "int8_gemm": gemm,
    "int8_winograd": lambda dtype: convolution(dtype, 20),
    "int8_stem": lambda dtype: convolution(dtype, 3),
}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("tactic", LAYERS)
def test_each_processor_gets_exact_sums_from_its_best_kernel(castiron, outcome_on, tmp_path, tactic, dtype):
    node, x, weights, expected = LAYERS[tactic](dtype)
    inputs = {"x": (helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)}
    outputs = {"y": (TensorProto.INT32, expected.shape)}
    model = save_model(tmp_path / "m.onnx", [node], inputs, outputs, {"w": weights})
    castiron("build", model, "-o", "m.plan", "--device=cpu", "--effort=0")
    assert tactic in castiron("inspect", "m.plan", "--list").stdout
    np.save(tmp_path / "x.npy", x)
    for processor, limit, signed, unsigned in MACHINES:
        sums, ran = outcome_on(processor, limit)
        assert ran == {signed if dtype == np.int8 else unsigned}, (processor, limit)
        np.testing.assert_array_equal(sums, expected, err_msg=f"{processor} {limit}")


def test_a_calibrated_model_gives_the_same_bits_on_each_processor(castiron, outcome_on, tmp_path):
    table = np.loadtxt(DIGITS.with_name("held_out.txt"), np.float32)
    np.save(tmp_path / "x.npy", table[:, 1:].reshape(-1, 1, 8, 8))
    castiron("build", DIGITS, "-o", "m.plan", "--device=cpu", "--precision=int8", "--calibrate=x.npy")
    plain, dot, matrix = (
        outcome_on(each, "", "image", "logits") for each in ("cortex-a53", "neoverse-n1", "max")
    )
    assert (plain[1], dot[1]) == ({"smlal"}, {"sdot"})
    assert matrix[1] and matrix[1] <= {"smmla", "usmmla"}
    assert plain[0].tobytes() == dot[0].tobytes() == matrix[0].tobytes()
    assert np.sum(plain[0].argmax(1) == table[:, 0]) == 357


def test_an_instruction_set_of_x86_is_refused(emulate, dense_plan):
    done = emulate("max", "avx2", dense_plan, "--bench")
    assert done.returncode == 1
    assert "CASTIRON_CPU is 'avx2'; unset it, or make it baseline, dotprod or i8mm" in done.stderr
