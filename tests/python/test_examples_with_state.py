"""The examples that keep state, on their pretrained models, which the first run downloads."""

import importlib
import importlib.metadata
import re
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")

ROOT = Path(__file__).parents[2]
RATE = 16000


def output_of(*words):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def downloaded(name, patterns=("*.json", "*.txt", "model.safetensors")):
    try:
        return hub.snapshot_download(name, allow_patterns=list(patterns))
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.fixture
def sound(monkeypatch, tmp_path):
    """Two sentences, each after a second of silence. They are also in recording.wav."""
    monkeypatch.syspath_prepend(ROOT)
    speech = importlib.import_module("scripts.pretrained.speech")
    downloaded("rhasspy/piper-voices", [speech.VOICE + "*"])
    samples = np.concatenate([np.pad(each, (RATE, 0)) for each in speech.sounds(RATE)])
    steps = (samples.clip(-1, 1) * 32767).astype("<i2")
    with wave.open(str(tmp_path / "recording.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(steps.tobytes())
    return steps / np.float32(32768)


@pytest.mark.usefixtures("ci")
def test_smollm2_gives_the_greedy_tokens_of_pytorch(tmp_path):
    pytest.importorskip("onnxruntime_genai")
    source, question = downloaded("HuggingFaceTB/SmolLM2-135M-Instruct"), "Describe an old iron bridge."
    builder = ["-m", "onnxruntime_genai.models.builder", "-i", source, "-p", "fp32", "-e", "cpu"]
    output_of(*builder, "-o", tmp_path / "model", "-c", tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype="float32")
    tokens = model.generate(**prompt, max_new_tokens=40, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    assert len(tokens) == 40
    example = [ROOT / "examples/generate_text.py", tmp_path / "model", question]
    assert output_of(*example, "--tokens=40", "--device=cpu") == tokenizer.decode(tokens) + "\n"


@pytest.mark.usefixtures("ci")
def test_whisper_gives_the_transcript_of_transformers(sound, tmp_path):
    source = downloaded("openai/whisper-tiny")
    processor = transformers.AutoProcessor.from_pretrained(source)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(source)
    tokens = model.generate(**processor(sound, sampling_rate=RATE, return_tensors="pt"), language="en")
    expected = processor.decode(tokens[0], skip_special_tokens=True).strip()
    assert "still standing" in expected
    example = [ROOT / "examples/transcribe.py", tmp_path / "whisper", tmp_path / "recording.wav"]
    assert output_of(*example, "--device=cpu").splitlines()[-1] == expected


@pytest.mark.usefixtures("ci")
def test_silero_vad_streams_as_onnx_runtime_does(sound, monkeypatch, tmp_path):
    model = importlib.metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    session = onnxruntime.InferenceSession(model)
    state, expected = np.zeros((2, 1, 128), np.float32), []
    padded = np.pad(sound, (64, 512))
    for start in range(0, len(sound), 512):
        feeds = {"input": padded[None, start : start + 576], "state": state, "sr": np.array(RATE)}
        probability, state = session.run(None, feeds)
        expected.append(probability.item())
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = importlib.import_module("detect_speech")
    context = example.compile_detector(model).context()
    for _ in range(2):
        assert_allclose(list(example.speech_probabilities(context, sound)), expected, atol=1e-4)
        context.reset_state()
    found = re.findall(r"from (\S+) to", output_of(example.__file__, model, tmp_path / "recording.wav"))
    assert len(found) == 2
    assert 0.9 < float(found[0]) < 1.2
