"""Runs a model on another CPU runtime, in a process of its own so that no idle threads linger.

    python -m scripts.bench.cpu_peers onnxruntime|openvino MODEL FEEDS.npz THREADS SECONDS

Prints the median in ms. With 0 seconds it runs the model once.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def load(peer: str, model: str, threads: int) -> Callable[[dict[str, Any]], Any]:
    if peer == "openvino":
        import openvino

        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
        return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def main(peer: str, model: str, feeds_file: str, threads: str, seconds: str) -> None:
    run, feeds = load(peer, model, int(threads)), dict(np.load(feeds_file))
    run(feeds)
    spans: list[float] = []
    while float(seconds) > 0 and (len(spans) < 3 or sum(spans) < float(seconds)):
        began = time.perf_counter()
        run(feeds)
        spans.append(time.perf_counter() - began)
    print(1000 * statistics.median(spans or [0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
