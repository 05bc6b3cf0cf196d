"""SmolLM2-135M on the CPU: tokens a second against ONNX Runtime, perplexity, and memory over many steps.

python -m scripts.bench.decoding speed perplexity memory

It needs the installed package.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import castiron
import numpy as np
import onnxruntime
import transformers
from numpy.typing import NDArray

from ..pretrained.case import MODEL
from ..pretrained.catalog import prepare
from .calls import resident_mb
from .tables import header, row

Ids = NDArray[np.int64]
# Takes new tokens and the count of those before them, and gives their logits.
Step = Callable[[Ids, int], NDArray[np.float32]]

CAPACITY, WINDOW, WINDOWS = 2048, 512, 16
ROUNDS, STEPS = 9, 32


def feeds_of(ids: Ids, known: int) -> dict[str, Ids]:
    return {"input_ids": ids[None], "attention_mask": np.ones((1, known + len(ids)), np.int64)}


def our_step(folder: Path, threads: int, **options: Any) -> Step:
    context = castiron.compile(
        folder / MODEL,
        device="cpu",
        threads=threads,
        states={"present.*": "past_key_values.*"},
        shapes={"batch_size": 1, "sequence_length": ((1,), (1,), (CAPACITY,))},
        **options,
    ).context()

    def step(ids: Ids, known: int) -> Any:
        context.truncate_state(known) if known else context.reset_state()
        return context.run(feeds_of(ids, known))["logits"][0]

    return step


def onnxruntime_step(folder: Path, threads: int) -> Step:
    """Each cache is one buffer that is bound as both past and present, as the genai runtime has it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / MODEL, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_output("logits")
    caches = {
        port.name: onnxruntime.OrtValue.ortvalue_from_numpy(
            np.zeros((1, port.shape[1], CAPACITY, 64), np.float32)
        )
        for port in session.get_inputs()
        if port.name.startswith("past")
    }
    for name, cache in caches.items():
        binding.bind_ortvalue_input(name, cache)
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), cache)

    def step(ids: Ids, known: int) -> Any:
        feeds = feeds_of(ids, known)
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        return binding.get_outputs_as_ortvaluevector()[0].numpy()[0]

    # The binding does not own them.
    step.__dict__["caches"] = caches
    return step


def seconds_of_steps(step: Step, text: Ids, cached: int) -> Iterator[float]:
    # The other runtime's threads spin for a while.
    time.sleep(0.3)
    for known in range(cached, cached + STEPS):
        began = time.perf_counter()
        step(text[known : known + 1], known)
        yield time.perf_counter() - began


def speed(folders: dict[str, Path], text: Ids, threads: int) -> None:
    header("File", "Tokens cached", "Castiron, tokens/s", "ONNX Runtime", "Ratio")
    for name, folder in folders.items():
        runtimes = our_step(folder, threads), onnxruntime_step(folder, threads)
        for cached in (32, 1024):
            for step in runtimes:
                step(text[:cached], 0)
            rounds = [
                [statistics.median(seconds_of_steps(step, text, cached)) for step in runtimes]
                for _ in range(ROUNDS)
            ]
            ours, theirs = (1 / statistics.median(each) for each in zip(*rounds, strict=True))
            row(name, str(cached), f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}")


def perplexity_of(step: Step, windows: Ids) -> float:
    losses = []
    for window in windows:
        logits = step(window, 0)[:-1].astype(np.float64)
        logits -= logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(WINDOW - 1), window[1:]])
    return float(np.exp(np.mean(losses)))


def perplexity(folders: dict[str, Path], text: Ids, threads: int) -> None:
    """The samples for calibration lie between the windows that are measured."""
    windows = text[: len(text) // WINDOW * WINDOW].reshape(-1, WINDOW)
    spread = windows[np.linspace(0, len(windows) - 1, 2 * WINDOWS).astype(int)]
    samples = [feeds_of(window, 0) for window in spread[1::2]]
    makers: dict[str, Callable[[], Step]] = {
        "FP32": lambda: our_step(folders["FP32"], threads),
        "`--weights int8`": lambda: our_step(folders["FP32"], threads, weights="int8"),
        "`--weights fp8`": lambda: our_step(folders["FP32"], threads, weights="fp8"),
        "`--weights int4`": lambda: our_step(folders["FP32"], threads, weights="int4"),
        "`--weights int4` with samples": lambda: our_step(
            folders["FP32"], threads, weights="int4", calibrate=samples
        ),
        "`--precision int8`": lambda: our_step(folders["FP32"], threads, precision="int8", calibrate=samples),
        "The INT4 file": lambda: our_step(folders["INT4"], threads),
        "The INT4 file on ONNX Runtime": lambda: onnxruntime_step(folders["INT4"], threads),
    }
    header("Weights", "Perplexity")
    for name, make in makers.items():
        row(name, f"{perplexity_of(make(), spread[::2]):.3f}")


def memory(folders: dict[str, Path], text: Ids, threads: int) -> None:
    """Sequences of up to 300 tokens, with a reset after each."""
    step, random = our_step(folders["INT4"], threads), np.random.default_rng(0)
    header("Steps", "Resident, MB")
    known, end = 0, 0
    for count in range(1, 100_001):
        if known == end:
            known, end = 0, int(random.integers(1, 301))
        step(text[known : known + 1], known)
        known += 1
        if count in (10_000, 50_000, 100_000):
            row(f"{count:,}", f"{resident_mb():.1f}")


def main() -> None:
    tables = {each.__name__: each for each in (speed, perplexity, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument(
        "--models", type=Path, default=Path(".cache/models"), help="holds the prepared models"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    folders = {name: options.models / f"smollm2.{name.lower()}" for name in ("FP32", "INT4")}
    for folder in folders.values():
        prepare(folder)
    # Python's language reference, which comes with the interpreter.
    reference = "\n".join(sorted(set(topics.values())))
    text = np.array(
        transformers.AutoTokenizer.from_pretrained(folders["FP32"])(reference)["input_ids"], np.int64
    )
    for name in options.tables:
        tables[name](folders, text, options.threads)


if __name__ == "__main__":
    main()
