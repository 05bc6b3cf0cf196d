"""Answers a question with a language model, whose cache stays in the context.

python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2 -p fp32 -e cpu
python examples/generate_text.py smollm2 "Describe an old iron bridge." --weights int8
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import castiron
import numpy as np
import transformers


def greedy_tokens(context: castiron.Context, prompt: list[int], count: int) -> Iterator[int]:
    """The first run takes the whole prompt, and each later one a single token."""
    fresh = prompt
    for length in range(len(prompt), len(prompt) + count):
        results = context(
            input_ids=np.array([fresh], np.int64), attention_mask=np.ones((1, length), np.int64)
        )
        fresh = [int(results["logits"][0, -1].argmax())]
        yield fresh[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="with model.onnx and the tokenizer")
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    parser.add_argument("--weights", choices=("int8", "fp8", "int4"))
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()

    engine = castiron.compile(
        options.folder / "model.onnx",
        device=options.device,
        weights=options.weights,
        states={"present.*": "past_key_values.*"},
        shapes={"batch_size": 1, "sequence_length": ((1,), (1,), (8192,))},
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.folder)
    chat = [{"role": "user", "content": options.question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    answer = []
    for token in greedy_tokens(engine.context(), prompt, options.tokens):
        if token == tokenizer.eos_token_id:
            break
        answer.append(token)
    print(tokenizer.decode(answer))


if __name__ == "__main__":
    main()
