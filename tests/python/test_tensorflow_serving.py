"""What SavedModels have around their layers, as TensorFlow itself writes and runs it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

tf = pytest.importorskip("tensorflow")

RANDOM = np.random.default_rng(0)
SOUND = RANDOM.standard_normal((2, 1200), dtype=np.float32)


def save(folder, function, spec, module=None):
    signature = tf.function(lambda x: function(x)).get_concrete_function(tf.TensorSpec.from_spec(spec, "x"))
    tf.saved_model.save(module or tf.Module(), folder / "model", signatures=signature)
    return folder / "model"


@pytest.fixture
def check(ci, tmp_path):
    """Compares the plan of a function, which is exported with a dynamic first axis, with TensorFlow."""

    def compare(function, *samples, module=None, atol=1e-5):
        spec = tf.TensorSpec([None, *samples[0].shape[1:]], samples[0].dtype)
        engine = ci.compile(save(tmp_path, function, spec, module), device="cpu", effort=0)
        for x in samples:
            assert_allclose(
                engine(x=x)["output_0"], function(tf.constant(x)).numpy(), rtol=1e-4, atol=atol, strict=True
            )

    return compare


def parts(z):
    return tf.stack([tf.math.real(z), tf.math.imag(z)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.abs(tf.signal.stft(x, 400, 160)),
        lambda x: tf.signal.inverse_stft(tf.signal.stft(x, 256, 64), 256, 64),
        lambda x: parts(tf.signal.fft(tf.complex(x, -x[::-1]))),
        lambda x: parts(tf.signal.ifft(tf.cast(x[:, :1031], tf.complex64)) * (2 - 1j)),
        lambda x: parts(tf.signal.rfft2d(tf.reshape(x, [-1, 30, 40]), [32, 36])),
        lambda x: tf.signal.irfft2d(tf.signal.rfft2d(tf.reshape(x, [-1, 30, 40]))),
        lambda x: tf.signal.dct(x[:, :80]),
        lambda x: tf.math.angle(tf.exp(tf.complex(x, x / 2)) / tf.math.conj(tf.complex(9.0, x))),
    ],
)
def test_signals(check, function):
    check(function, SOUND, SOUND[:1], atol=1e-4)


def test_a_complex_output_is_refused(ci, tmp_path):
    with pytest.raises(ci.UnsupportedError, match="'output_0' is complex; give its real and imaginary parts"):
        ci.compile(save(tmp_path, tf.signal.rfft, tf.TensorSpec([8])), device="cpu")


def test_a_table_of_integers_is_looked_up(check):
    module = tf.Module()
    entries = tf.lookup.KeyValueTensorInitializer(np.int64([2**40, -3, 7, 0]), np.float32([1, 2, 3, 4]))
    module.table = tf.lookup.StaticHashTable(entries, -1.0)
    check(module.table.lookup, np.int64([[7, 8], [2**40, 2**40 + 1], [0, -3]]), module=module)


def test_a_mutable_table_has_the_entries_of_its_checkpoint(check):
    module = tf.Module()
    module.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    module.table.insert(np.int64([5, 1]), np.int64([50, 10]))
    check(module.table.lookup, np.int64([1, 2, 5]), module=module)


@pytest.mark.parametrize("sigma", [0.3, 0.0])
def test_soft_nms(check, sigma):
    def detect(rows):
        boxes = tf.concat([rows[:, :2], rows[:, :2] + rows[:, 2:4]], 1)
        chosen, scores = tf.image.non_max_suppression_with_scores(boxes, rows[:, 4], 15, 0.4, 0.3, sigma)
        return tf.stack([tf.cast(chosen, tf.float32), scores])

    rows = RANDOM.random((40, 5), np.float32)
    check(detect, rows, rows[:3], rows[:0])


def test_a_read_sees_the_write_before_it(check):
    module = tf.Module()
    module.total = tf.Variable(100.0)

    def centered(x):
        module.total.assign(tf.reduce_sum(x))
        tf.function(lambda: module.total.assign_sub(1.0))()
        return x - module.total

    check(centered, np.float32([1, 2, 3]), np.float32([5]), module=module)


def test_a_front_that_decodes_is_cut_off_inside_its_function(ci, tmp_path):
    @tf.function
    def classify(pixels):
        return tf.nn.softmax(tf.reduce_mean(tf.cast(pixels, tf.float32), [0, 1], name="means"))

    def serve(jpeg):
        return classify(tf.identity(tf.io.decode_jpeg(jpeg, 3), "pixels"))

    model = save(tmp_path, serve, tf.TensorSpec([], tf.string))
    with pytest.raises(ci.UnsupportedError, match=r"--input|inputs="):
        ci.compile(model, device="cpu")
    engine = ci.compile(
        model, device="cpu", effort=0, inputs=["pixels"], outputs=["means"], shapes={"pixels": (2, 2, 3)}
    )
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    assert_array_equal(engine(pixels=pixels)["means"], pixels.mean((0, 1)))
