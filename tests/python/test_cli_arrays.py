"""Array files, as users write and read them."""

import io
import zipfile

import ml_dtypes
import numpy as np
import pytest
from cli_models import X, Y, feed, identity
from onnx import numpy_helper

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


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "")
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
        pytest.param(saved(CUBE, np.savez)[:-30], ["truncated or damaged"], id="short archive"),
        pytest.param(saved(CUBE, np.savez).replace(b"\x17\0", b"\x18\0"), ["damaged"], id="checksum"),
        pytest.param(zipped("model/data.pkl"), ["no NumPy arrays", "PyTorch"], id="torch.save"),
        pytest.param(zipped(), ["no NumPy arrays"], id="empty archive"),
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


@pytest.mark.parametrize("source", ["dense_plan", "dense_model"])
@pytest.mark.parametrize(
    ("word", "write"),
    [
        ("x=a.npz", lambda path: np.savez(path, X)),
        ("x=a.npz", lambda path: np.savez_compressed(path, labels=[1, 2], x=np.asfortranarray(X))),
        ("a.npz", lambda path: np.savez_compressed(path, x=X)),
        ("x=a.pb", lambda path: path.write_bytes(numpy_helper.from_array(X).SerializeToString())),
        ("a.pb", lambda path: path.write_bytes(numpy_helper.from_array(X, "x").SerializeToString())),
        ("x=a.bin", X.tofile),
        ("x=a.bin", lambda path: path.write_bytes(saved(X))),
    ],
)
def test_every_kind_of_file(castiron, request, tmp_path, source, word, write):
    write(tmp_path / word.split("=")[-1])
    castiron("run", request.getfixturevalue(source), "--device", "cpu", "--feed", word, "--fetch", "y=y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), Y)


def test_an_archive_may_hold_an_empty_array(castiron, dense_model, tmp_path):
    np.savez(tmp_path / "a.npz", x=X[:0])
    castiron("run", dense_model, "--device", "cpu", "--feed", "a.npz", "--fetch", "y=y.npy")
    assert np.load(tmp_path / "y.npy").shape == Y[:0].shape


def test_files_that_do_not_say_enough(castiron, dense_plan, tmp_path):
    np.savez(tmp_path / "a.npz", first=X, second=X)
    castiron.refuses("run", dense_plan, "--feed", "x=a.npz", saying=["no array 'x'", "'first', 'second'"])
    np.save(tmp_path / "a.npy", X)
    castiron.refuses("run", dense_plan, "--feed", "a.npy", saying=["NAME=a.npy"])
    X.ravel()[:7].tofile(tmp_path / "a.bin")
    castiron.refuses("run", dense_plan, "--feed", "x=a.bin", saying=["28 bytes", "float32 2x4 takes 32"])


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(
    "write",
    [
        lambda path: np.savetxt(path, X),
        lambda path: np.savetxt(path, np.ones((2, 4)), fmt="%.1f"),
        lambda path: np.savetxt(path, X, "%d", ";", "\r\n", header="durée;b;c;d", encoding="utf-8-sig"),
        lambda path: np.savetxt(path, np.random.default_rng(0).normal(size=(3, 9999))),
        lambda path: X.tofile(path, sep=","),
        lambda path: path.write_text(str(X.tolist())),
        lambda path: path.write_text("1 nan -inf 4\r\n", encoding="utf-16"),
        lambda path: path.write_text("1.5\n"),
    ],
)
def test_text_is_not_raw_data(castiron, tmp_path, dtype, write):
    write(tmp_path / "x.dat")
    model = identity(tmp_path / "m.onnx", dtype, ["n"])
    castiron.refuses("run", model, "--feed", "x=x.dat", saying=["'x.dat' holds text", "numpy.loadtxt"])


NORMAL = np.random.default_rng(0).normal(size=256)


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (np.int32([101, 2023, 2003, 102]), "int64"),
        (np.ones(8, np.int32), "int64"),
        (np.int64([101, -1, 2003]), "int32"),
        (NORMAL, "float32"),
        (NORMAL.astype(np.float32).astype(np.float64), "float32"),
        (X.astype(np.float64), "float32"),
        (NORMAL.astype(np.float32), "float16"),
    ],
)
def test_raw_data_of_another_width_does_not_set_a_dynamic_axis(castiron, tmp_path, array, dtype):
    array.tofile(tmp_path / "x.bin")
    model = identity(tmp_path / "m.onnx", dtype, ["n"])
    castiron.refuses("run", model, "--feed", "x=x.bin", saying=[f"hold {array.dtype}", f"'x' is {dtype}"])


@pytest.mark.parametrize(
    ("array", "axis"),
    [
        (np.int64([101, -1, 0, 2**31 - 1]), "n"),
        (np.int64([1_700_000_000_000, 2**62 + 12345]), "n"),
        (np.int32([101, 0, 0, 0]), "n"),
        (np.int32([1, 0, 2, 0]), 4),
        (NORMAL.astype(np.float32), "n"),
        (NORMAL.astype(np.float16), "n"),
        (np.float32([-3e38, 0, -np.inf, 1, -3e38, 0]), "n"),
        (np.eye(10, dtype=np.float32)[[1, 3, 3, 9]].ravel(), "n"),
        (np.eye(10, dtype=np.int32)[[0, 4, 4, 8]].ravel(), "n"),
        (np.frombuffer(b"A" * 64, np.float32), "n"),
        (np.full(64, ord("5"), np.uint8), "n"),
        (np.arange(32, 127, dtype=np.uint8), "n"),
    ],
)
def test_raw_data_that_is_right_is_taken(castiron, tmp_path, array, axis):
    array.tofile(tmp_path / "x.bin")
    model = identity(tmp_path / "m.onnx", array.dtype, [axis])
    castiron("run", model, "--device", "cpu", "--feed", "x=x.bin", "--fetch", "y=y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), array, strict=True)


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (np.array([0.1, np.inf, np.nan]), "float32"),
        (np.array([-(2**31), 0, 7]), "int32"),
        (np.array([0, 1, 1]), "bool"),
        (np.array([0, 2**24, -3]), "float32"),
    ],
)
def test_values_that_fit_are_converted_with_a_note(castiron, tmp_path, array, dtype):
    model = identity(tmp_path / "m.onnx", dtype, [3])
    done = castiron("run", model, "--device", "cpu", *feed(tmp_path / "x.npy", array), "--fetch", "y=y.npy")
    assert f"'x' was converted from {array.dtype} to {dtype}" in done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), array.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("array", "dtype", "saying"),
    [
        (np.array([0, 2**31]), "int32", "element 1 (2147483648"),
        (np.array([0, -1]), "uint64", "element 1 (-1"),
        (np.array([2, 0]), "bool", "element 0 (2"),
        (np.array([0, 2**53 + 1]), "float64", "element 1"),
        (np.array([1.0, 1e5]), "float16", "element 1"),
        (np.array([0.5, 1.0]), "int64", "convert the data"),
    ],
)
def test_values_that_do_not_fit_are_refused(castiron, tmp_path, array, dtype, saying):
    model = identity(tmp_path / "m.onnx", dtype, [2])
    castiron.refuses("run", model, *feed(tmp_path / "x.npy", array), saying=["'x'", dtype, saying])
