"""The sound that the speech examples take."""

import sys
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

RATE = 16000


def read_wav(path: Path) -> NDArray[np.float32]:
    """Samples from -1 to 1."""
    with wave.open(str(path)) as file:
        if (file.getframerate(), file.getnchannels(), file.getsampwidth()) != (RATE, 1, 2):
            sys.exit(f"'{path}' is not 16-bit mono at {RATE} Hz; convert it with ffmpeg's -ar {RATE} -ac 1")
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / np.float32(32768)
