"""Array files, as NumPy writes and reads them."""

import io

import ml_dtypes
import numpy as np
import pytest
from cli_models import feed, identity

CUBE = np.arange(24).reshape(2, 3, 4)


def round_trip(castiron, dtype, shape):
    """Passes x.npy through a model that changes nothing."""
    model = identity(castiron.folder / "m.onnx", dtype, shape)
    castiron("run", model, "--device", "cpu", "--feed", "x=x.npy", "--fetch", "y=y.npy")
    return np.load(castiron.folder / "y.npy")


def saved(array, save=np.save):
    buffer = io.BytesIO()
    save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize("code", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize(("byte_order", "axis_order"), [("<", "C"), (">", "F")])
def test_every_type_in_every_order(castiron, tmp_path, code, byte_order, axis_order):
    np.save(tmp_path / "x.npy", CUBE.astype(byte_order + code, order=axis_order))
    np.testing.assert_array_equal(round_trip(castiron, code, CUBE.shape), CUBE.astype(code), strict=True)


def test_bfloat16_is_two_opaque_bytes(castiron, tmp_path):
    np.save(tmp_path / "x.npy", CUBE.astype(ml_dtypes.bfloat16))
    result = round_trip(castiron, ml_dtypes.bfloat16, CUBE.shape)
    np.testing.assert_array_equal(result.view(ml_dtypes.bfloat16).astype(int), CUBE)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("shape", [(), (5,), (0, 3)])
def test_every_version_with_scalars_and_empty_arrays(castiron, tmp_path, version, shape):
    array = np.full(shape, 1.5, np.float32)
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, array, (version, 0))
    np.testing.assert_array_equal(round_trip(castiron, np.float32, shape), array, strict=True)


def test_any_nonzero_byte_is_true(castiron, tmp_path):
    feed(tmp_path / "x.npy", np.array([0, 1, 255], np.uint8).view(bool))
    assert round_trip(castiron, bool, [3]).view(np.uint8).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        pytest.param(b"", ["is empty"], id="empty"),
        pytest.param(b"1,2,3,4\n", ["not in NumPy's .npy format", "numpy.save"], id="text"),
        pytest.param(saved(CUBE, np.savez), [".npz"], id="archive"),
        pytest.param(saved(CUBE)[:40], ["truncated"], id="short header"),
        pytest.param(saved(CUBE)[:-1], ["truncated", "192", "191"], id="short data"),
        pytest.param(saved(CUBE).replace(b"4), }" + b" " * 18, b"9" * 19 + b"), }"), ["damaged"], id="huge"),
        pytest.param(saved(CUBE).replace(b"shape", b"shope"), ["damaged header"], id="damaged"),
        pytest.param(saved(CUBE.astype(complex)), ["'<c16'", "astype"], id="complex"),
        pytest.param(saved(np.array([{}, 1])), ["'|O'"], id="objects"),
        pytest.param(saved(np.zeros(2, "i4,f4")), ["records"], id="records"),
    ],
)
def test_bad_array_file(castiron, dense_model, tmp_path, content, saying):
    (tmp_path / "x.npy").write_bytes(content)
    castiron.refuses("run", dense_model, "--feed", "x=x.npy", saying=["'x.npy'", *saying])
