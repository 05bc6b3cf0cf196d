"""Checks Keras networks with random weights against TensorFlow, as frozen graphs and as SavedModels.

    python -m scripts.keras_models [--device cuda] [NAME...]

It needs TensorFlow (pip install tensorflow-cpu), but only to fill the cache.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

INPUT_SHAPES = {
    "resnet50": (2, 256, 256, 3),
    "mobilenet_v2": (2, 224, 224, 3),
    "efficientnet_b0": (2, 224, 224, 3),
    "lstm": (3, 20, 16),
}
RTOL, ATOL = 1e-3, 1e-4


def make_network(keras: Any, name: str) -> Any:
    shape = INPUT_SHAPES[name][1:]
    layers = keras.layers
    if name == "lstm":
        both_ways = layers.Bidirectional(layers.LSTM(32, return_sequences=True))
        return keras.Sequential([keras.Input(shape), both_ways, layers.LSTM(24), layers.Dense(5)])
    if name == "resnet50":
        body = keras.applications.ResNet50(weights=None, include_top=False, input_shape=shape, pooling="avg")
        return keras.Model(body.input, layers.Dense(14, activation="sigmoid")(body.output))
    make = keras.applications.MobileNetV2 if name == "mobilenet_v2" else keras.applications.EfficientNetB0
    return make(weights=None, input_shape=shape, classifier_activation=None)


def calibrate(keras: Any, network: Any, sample: Any) -> None:
    """Without true statistics in its batch norms, a random network's output does not depend on its input."""
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    network(sample, training=True)


def freeze(network: Any, shape: tuple[int, ...], path: Path) -> None:
    """The graph's input is 'x', with a dynamic batch, and its output is 'Identity'."""
    tf = importlib.import_module("tensorflow")
    constants = importlib.import_module("tensorflow.python.framework.convert_to_constants")
    function = tf.function(lambda x: network(x, training=False))
    traced = function.get_concrete_function(tf.TensorSpec((None, *shape[1:]), name="x"))
    frozen = constants.convert_variables_to_constants_v2(traced)
    path.write_bytes(frozen.graph.as_graph_def().SerializeToString())


def prepare(name: str, folder: Path) -> None:
    tf = importlib.import_module("tensorflow")
    keras = importlib.import_module("keras")
    keras.utils.set_random_seed(0)
    shape = INPUT_SHAPES[name]
    network = make_network(keras, name)
    random = np.random.default_rng(0)
    scale = 255 if name == "efficientnet_b0" else 1
    sample, x = scale * random.random((2, *shape), dtype=np.float32)
    calibrate(keras, network, sample)
    folder.mkdir(parents=True, exist_ok=True)
    freeze(network, shape, folder / "frozen.pb")
    signature = [tf.TensorSpec((None, *shape[1:]), name="x")]
    network.export(str(folder / "saved_model"), input_signature=signature, verbose=False)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", network(x, training=False).numpy())


def check(options: argparse.Namespace, model: Path, output: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        plan, result = Path(scratch, "model.plan"), Path(scratch, "y.npy")
        flags = ["--device", options.device, "--effort", options.effort]
        bindings = ["--feed", f"x={model.parent / 'x.npy'}", "--fetch", f"{output}={result}"]
        for words in (["build", model, "-o", plan, *flags], ["run", plan, *bindings]):
            if subprocess.run([options.program, *words], check=False).returncode != 0:
                return False
        actual, expected = np.load(result), np.load(model.parent / "y.npy")
    matches = actual.shape == expected.shape and np.allclose(actual, expected, RTOL, ATOL)
    error = np.abs(actual - expected).max()
    print(
        f"{model.parent.name}/{model.name}: {'matches' if matches else 'DIFFERS'}, largest error {error:.1e}"
    )
    return bool(matches)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(INPUT_SHAPES))
    parser.add_argument("--program", default="build/castiron")
    parser.add_argument("--cache", type=Path, default=Path("build/keras"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--effort", default="0")
    options = parser.parse_args()
    if unknown := set(options.names) - set(INPUT_SHAPES):
        parser.error(f"there is no network {unknown.pop()}")
    verdicts = []
    for name in options.names or INPUT_SHAPES:
        folder = options.cache / name
        if not (folder / "y.npy").exists():
            prepare(name, folder)
        verdicts.append(check(options, folder / "frozen.pb", "Identity"))
        verdicts.append(check(options, folder / "saved_model", "output_0"))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
