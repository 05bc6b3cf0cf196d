"""Runs common libraries with Castiron and without, each time in a new process, and compares the results.

python -m scripts.hosts.libraries
"""

import importlib
import multiprocessing
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

SENTENCES = [
    "A plan needs only the driver.",
    "This film was a dull waste of a fine cast and two hours.",
    "Lovely!",
]
Results = tuple[list[str], Any]
"""What must be equal, and numbers that must be close."""


def stand_in(uses_castiron: bool) -> None:
    if uses_castiron:
        sys.modules["onnxruntime"] = importlib.import_module("castiron")


def compile_module(module: Any, uses_castiron: bool) -> None:
    if uses_castiron:
        importlib.import_module("castiron.torch")
        module.forward = importlib.import_module("torch").compile(
            module.forward, backend="castiron", options={"allow_fallback": False}
        )


def rapidocr(uses_castiron: bool) -> Results:
    from PIL import Image, ImageDraw, ImageFont

    stand_in(uses_castiron)
    page = Image.new("RGB", (900, 240), "white")
    for number, line in enumerate(SENTENCES):
        ImageDraw.Draw(page).text((20, 20 + 70 * number), line, "black", ImageFont.load_default(30))
    found = importlib.import_module("rapidocr").RapidOCR()(np.array(page))
    return list(found.txts), np.concatenate([found.scores, np.ravel(found.boxes)])


def fastembed(uses_castiron: bool) -> Results:
    stand_in(uses_castiron)
    library, name = importlib.import_module("fastembed"), "Xenova/all-MiniLM-L6-v2"
    kinds = importlib.import_module("fastembed.common.model_description")
    library.TextEmbedding.add_custom_model(
        name, kinds.PoolingType.MEAN, True, kinds.ModelSource(hf=name), 384, "onnx/model.onnx"
    )
    return [], np.stack(list(library.TextEmbedding(name).embed(SENTENCES, batch_size=2)))


def sentence_transformers(uses_castiron: bool) -> Results:
    model = importlib.import_module("sentence_transformers").SentenceTransformer(
        "sentence-transformers/all-MiniLM-L6-v2"
    )
    compile_module(model[0].auto_model, uses_castiron)
    return [], np.concatenate([model.encode(SENTENCES, batch_size=size) for size in (2, 3)])


def transformers_pipeline(uses_castiron: bool) -> Results:
    classify = importlib.import_module("transformers").pipeline(
        "sentiment-analysis", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    compile_module(classify.model, uses_castiron)
    found = classify(SENTENCES) + classify(SENTENCES, batch_size=3)
    return [each["label"] for each in found], np.array([each["score"] for each in found])


def apart(library: Callable[[bool], Results], uses_castiron: bool) -> Results:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(library, (uses_castiron,))


def main() -> int:
    all_agree = True
    for library in (rapidocr, fastembed, sentence_transformers, transformers_pipeline):
        (words, numbers), (own_words, own_numbers) = apart(library, False), apart(library, True)
        distance = np.abs(numbers - own_numbers).max() if words == own_words else np.inf
        all_agree &= bool(distance < 1e-4)
        print(f"{library.__name__}: {own_words or 'its numbers'}, at most {distance:.1e} apart", flush=True)
    return int(not all_agree)


if __name__ == "__main__":
    sys.exit(main())
