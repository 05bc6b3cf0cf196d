"""A pretrained voice, and a speech recogniser that listens to it."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import scipy.signal
import transformers

from .case import MODEL, Array, Arrays, Criteria, save
from .export import onnxruntime_answers, onnxruntime_of
from .text import export_translator

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
VOICE_RATE = 22050
# "The old iron bridge is still standing." and "Good morning to you."
PHONEMES = ["ðɪ ˈoʊld ˈaɪɚn bɹˈɪdʒ ɪz stˈɪl stˈændɪŋ.", "ɡˈʊd mˈɔːɹnɪŋ tə jˈuː."]  # noqa: RUF001


def voice_file(suffix: str = "") -> Path:
    return Path(huggingface_hub.hf_hub_download("rhasspy/piper-voices", VOICE + suffix))


def utterances() -> list[Arrays]:
    """The voice's inputs. With both noise scales at 0 its output is repeatable."""
    numbers = json.loads(voice_file(".json").read_text(encoding="utf-8"))["phoneme_id_map"]
    samples: list[Arrays] = []
    for phonemes in PHONEMES:
        ids = np.array([[numbers[symbol][0] for symbol in "_".join(f"^{phonemes}$")]], np.int64)
        lengths, scales = np.array([ids.shape[1]], np.int64), np.array([0, 1, 0], np.float32)
        samples.append({"input": ids, "input_lengths": lengths, "scales": scales})
    return samples


def sounds(rate: int) -> list[Array]:
    """The utterances as the voice speaks them."""
    spoken = map(onnxruntime_of(voice_file()), utterances())
    return [scipy.signal.resample_poly(outputs["output"].ravel(), rate, VOICE_RATE) for _, outputs in spoken]


def piper(folder: Path, _exporter: str) -> None:
    shutil.copyfile(voice_file(), folder / MODEL)
    save(folder, onnxruntime_answers(folder, utterances()), Criteria(tolerance=1e-3))


def whisper(folder: Path, exporter: str) -> None:
    name = "openai/whisper-tiny"
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    rate = extractor.sampling_rate
    features = extractor(sounds(rate), sampling_rate=rate, return_tensors="np")["input_features"]
    samples = [{"input_features": features}, {"input_features": features[1:]}]
    export_translator(model, folder, exporter, samples, {"input_features": {0: "batch"}})
