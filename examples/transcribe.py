"""Transcribes up to 30 s of English with Whisper. The first use exports the model to the folder.

python examples/transcribe.py whisper-tiny recording.wav

The encoder runs once. The decoder runs for each token, and keeps its cache in the context.
"""

import argparse
from pathlib import Path
from typing import Any

import castiron
import numpy as np
import torch
import transformers
from torch.export import Dim
from wav_files import RATE, read_wav

NAME = "openai/whisper-tiny"


class Encoder(torch.nn.Module):
    """Gives the keys and values that each layer of the decoder attends to."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: torch.Tensor) -> list[torch.Tensor]:
        heard = self.model.get_encoder()(features).last_hidden_state
        layers = [layer.encoder_attn for layer in self.model.get_decoder().layers]
        return [
            project(heard).unflatten(2, (layer.num_heads, -1)).transpose(1, 2)
            for layer in layers
            for project in (layer.k_proj, layer.v_proj)
        ]


class Decoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: torch.Tensor, heard: list[torch.Tensor], past: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        own, crossed = transformers.DynamicCache(), transformers.DynamicCache()
        for layer in range(len(past) // 2):
            own.update(past[2 * layer], past[2 * layer + 1], layer)
            crossed.update(heard[2 * layer], heard[2 * layer + 1], layer)
        cache = transformers.EncoderDecoderCache(own, crossed)
        # The layers attend to the encoder only if they are given its result, though the cache replaces that.
        unread = heard[0].transpose(1, 2).flatten(2)
        hidden = self.model.get_decoder()(
            ids, encoder_hidden_states=unread, past_key_values=cache, use_cache=True
        )
        logits = self.model.proj_out(hidden.last_hidden_state[:, -1])
        return [logits, *(tensor for layer in own.layers for tensor in (layer.keys, layer.values))]


@torch.no_grad()
def export(folder: Path) -> None:
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(NAME)
    features = torch.zeros(1, model.config.num_mel_bins, 2 * model.config.max_source_positions)
    heard = [each.contiguous() for each in Encoder(model)(features)]
    names = {kind: [f"{kind}.{i}" for i in range(len(heard))] for kind in ("heard", "past", "present")}
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        Encoder(model).eval(),
        (features,),
        folder / "encoder.onnx",
        input_names=["features"],
        output_names=names["heard"],
        verbose=False,
    )
    torch.onnx.export(
        Decoder(model).eval(),
        (torch.zeros(1, 3, dtype=torch.int64), heard, [each[:, :, :5].clone() for each in heard]),
        folder / "decoder.onnx",
        input_names=["ids", *names["heard"], *names["past"]],
        output_names=["logits", *names["present"]],
        dynamic_shapes=({1: Dim("tokens")}, [None] * len(heard), [{2: Dim("length")}] * len(heard)),
        verbose=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    sound = read_wav(options.recording)
    if len(sound) > 30 * RATE:
        parser.error(f"'{options.recording}' is over 30 s long; cut it into parts")
    if not (options.folder / "decoder.onnx").exists():
        export(options.folder)

    processor = transformers.AutoProcessor.from_pretrained(NAME)
    rules = transformers.GenerationConfig.from_pretrained(NAME)
    encoder = castiron.compile(options.folder / "encoder.onnx", device=options.device)
    decoder = castiron.compile(
        options.folder / "decoder.onnx",
        device=options.device,
        states={"present.*": "past.*"},
        shapes={"ids": ((1, 1), (1, 1), (1, 4))},
    )

    heard = encoder(processor(sound, sampling_rate=RATE, return_tensors="np")["input_features"])
    context = decoder.context()
    fresh = processor.tokenizer.convert_tokens_to_ids(
        ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    )
    tokens: list[int] = []
    for _ in range(rules.max_length - len(fresh)):
        logits = context(ids=np.array([fresh], np.int64), **heard)["logits"][0]
        logits[rules.suppress_tokens + ([] if tokens else rules.begin_suppress_tokens)] = -np.inf
        fresh = [int(logits.argmax())]
        if fresh[0] == rules.eos_token_id:
            break
        tokens += fresh
    print(processor.decode(tokens).strip())


if __name__ == "__main__":
    main()
