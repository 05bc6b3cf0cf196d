"""Finds the speech in a recording, 32 ms at a time. The context keeps the state of the model's LSTM.

python examples/detect_speech.py silero_vad.onnx recording.wav

The model is in the folder `data` of the package silero-vad.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import castiron
import numpy as np
from numpy.typing import NDArray
from wav_files import RATE, read_wav

# The model takes each chunk with the end of the one before.
CHUNK, OVERLAP = 512, 64


def compile_detector(model: Path) -> castiron.Engine:
    shapes = {"input": (1, OVERLAP + CHUNK), "state": (2, 1, 128)}
    return castiron.compile(
        model, device="cpu", states={"stateN": "state"}, constants={"sr": RATE}, shapes=shapes
    )


def speech_probabilities(context: castiron.Context, sound: NDArray[np.float32]) -> Iterator[float]:
    padded = np.pad(sound, (OVERLAP, -len(sound) % CHUNK))
    for start in range(0, len(sound), CHUNK):
        yield context(input=padded[None, start : start + OVERLAP + CHUNK])["output"].item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("recording", type=Path)
    options = parser.parse_args()

    probabilities = speech_probabilities(
        compile_detector(options.model).context(), read_wav(options.recording)
    )
    end = 0.0
    for is_speech, chunks in itertools.groupby(probabilities, lambda probability: probability > 0.5):
        start, end = end, end + len(list(chunks)) * CHUNK / RATE
        if is_speech:
            print(f"speech from {start:.2f} to {end:.2f} s")


if __name__ == "__main__":
    main()
