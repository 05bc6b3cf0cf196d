"""Pictures and labels, as users save them."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
from cli_models import save_model
from onnx import TensorProto, helper
from PIL import Image, ImageOps

QUICK = ("--device=cpu", "--effort=0", "--duration=0", "--warm-up=0")
ORIENTATION = 0x0112
RANDOM = np.random.default_rng(0)


def predictions(castiron, shape, *words):
    """Those of a model whose scores are its input's elements."""
    inputs, outputs = {"x": (TensorProto.FLOAT, [1, *shape])}, {"y": (TensorProto.FLOAT, [1, None])}
    save_model(castiron.folder / "m.onnx", [helper.make_node("Flatten", ["x"], ["y"])], inputs, outputs)
    done = castiron("compare", "m.onnx", "--top", 1000, "--json", *QUICK, *words)
    return sorted(json.loads(done.stdout)["engines"][0]["predictions"], key=lambda each: each["index"])


def pixels(castiron, content, shape):
    """The picture as an HWC input gets it."""
    (castiron.folder / "picture").write_bytes(content)
    return np.reshape([each["score"] for each in predictions(castiron, shape, "--image", "picture")], shape)


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def encoded(array, kind, **options):
    file = io.BytesIO()
    Image.fromarray(array).save(file, kind, **options)
    return file.getvalue()


def exif_with(orientation, byte_order):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[ORIENTATION] = orientation
    return exif.tobytes()


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(("kind", "byte_order", "tolerance"), [("JPEG", ">", 3), ("PNG", "<", 0)])
def test_every_orientation_is_turned_upright(castiron, orientation, kind, byte_order, tolerance):
    stored = RANDOM.integers(0, 256, (4, 6, 3), np.uint8)
    content = encoded(stored, kind, exif=exif_with(orientation, byte_order), subsampling=0)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    np.testing.assert_allclose(pixels(castiron, content, shown.shape), shown, atol=tolerance)


def test_the_orientation_may_follow_other_data(castiron):
    stored = RANDOM.integers(0, 256, (4, 6), np.uint8)
    exif = exif_with(6, "<")
    jpeg, png = encoded(stored, "JPEG", exif=exif, quality=100), encoded(stored, "PNG")
    xmp = b"http://ns.adobe.com/xap/1.0/\0<x:xmpmeta/>"
    jpeg = jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(xmp) + 2) + xmp + jpeg[2:]
    png = png[:-12] + chunk(b"eXIf", exif.removeprefix(b"Exif\0\0")) + png[-12:]
    for content in (jpeg, png):
        np.testing.assert_allclose(pixels(castiron, content, (6, 4, 1))[..., 0], np.rot90(stored, -1), atol=3)


@pytest.mark.parametrize("white", [1, 100, 255, 1023, 65535])
@pytest.mark.parametrize(("magic", "channels"), [("P2", 1), ("P3", 3), ("P5", 1), ("P6", 3)])
def test_pgm_and_ppm_go_from_0_to_255(castiron, white, magic, channels):
    stored = RANDOM.integers(0, white + 1, (4, 5, channels))
    content = f"{magic}\n# a comment\n5 4\n{white}\n".encode()
    if magic in ("P2", "P3"):
        content += " ".join(map(str, stored.ravel())).encode()
    else:
        content += stored.astype(">u2" if white > 255 else "u1").tobytes()
    expected = np.broadcast_to(stored * 255 / white, (4, 5, 3))
    np.testing.assert_allclose(pixels(castiron, content, (4, 5, 3)), expected, rtol=1e-6)


def test_colours_give_the_same_grey_in_every_format(castiron):
    stored = RANDOM.integers(0, 256, (4, 5, 3), np.uint8)
    ppm, png = (pixels(castiron, encoded(stored, kind), (4, 5, 1)) for kind in ("PPM", "PNG"))
    np.testing.assert_array_equal(ppm, png)
    np.testing.assert_allclose(ppm[..., 0], stored @ [0.299, 0.587, 0.114], atol=1.5)


def test_a_png_keeps_all_16_bits(castiron):
    stored = RANDOM.integers(0, 4096, (4, 5), np.uint16)
    np.testing.assert_allclose(
        pixels(castiron, encoded(stored, "PNG"), (4, 5, 1))[..., 0], stored / 257, 1e-6
    )


@pytest.mark.parametrize(
    "content",
    [
        b"P5 4 4 255\n" + bytes(15),
        b"P5 4 4 65535\n" + bytes(16),
        b"P5 1 1 0\n\0",
        b"P2 1 1 9\n10",
        b"P6 99999 99999",
    ],
)
def test_a_damaged_picture_is_refused(castiron, tmp_path, content):
    predictions(castiron, (4, 4, 1))
    (tmp_path / "bad.pgm").write_bytes(content)
    castiron.refuses("compare", "m.onnx", "--image", "bad.pgm", *QUICK, saying=["'bad.pgm' is damaged"])


@pytest.mark.parametrize("side", [1, 16])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF"])
def test_only_a_whole_picture_is_read(castiron, tmp_path, kind, side):
    content = encoded(np.full((side, side), 200, np.uint8), kind)
    np.testing.assert_allclose(pixels(castiron, content, (4, 4, 1)), 200, rtol=1e-6)
    (tmp_path / "cut").write_bytes(content[:-6])
    castiron.refuses("compare", "m.onnx", "--image", "cut", *QUICK, saying=["'cut' is damaged"])


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("L.JSON", '["a", "b", "c", "d"]', "a b c d"),
        ("json.txt", '[\n"a",\n"b",\n"c",\n"d"\n]', "a b c d"),
        ("words.txt", "[PAD]\n[CLS]\nc\nd", "[PAD] [CLS] c d"),
        ("padded.txt", "\n a\t\n\nb \nc\nd\n\n", "a b c d"),
        ("unnamed.txt", "a\nb\n\nd\n", "a b - d"),
        ("one_short.txt", "b\nc\nd\n\n", "background b c d"),
    ],
)
def test_each_class_gets_its_label(castiron, tmp_path, name, text, labels):
    (tmp_path / name).write_text(text)
    shown = predictions(castiron, [4], "--labels", name)
    assert [each.get("label") or "-" for each in shown] == labels.split()
