"""Batch inference with Ray Data: classifies the held-out digits on two actors.

python examples/ray_data.py
"""

from pathlib import Path
from typing import Any

import castiron
import numpy as np
import ray

DIGITS = Path(__file__).parent / "digits"


class Classifier:
    def __init__(self, engine: castiron.Engine) -> None:
        self.engine = engine

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        rows = batch["data"]
        logits = self.engine(image=rows[:, 1:].reshape(-1, 1, 8, 8))["logits"]
        return {"right": (logits.argmax(1) == rows[:, 0]).astype(np.int64)}


def main() -> None:
    engine = castiron.compile(DIGITS / "digits.onnx", device="cpu", threads=1)
    samples = ray.data.from_numpy(np.array_split(np.loadtxt(DIGITS / "held_out.txt", np.float32), 4))
    actors = ray.data.ActorPoolStrategy(size=2)
    results = samples.map_batches(
        Classifier, fn_constructor_args=[engine], compute=actors, batch_size=64, num_cpus=0.5
    )
    print(f"{sum(row['right'] for row in results.iter_rows())} of {samples.count()} are right")


if __name__ == "__main__":
    main()
