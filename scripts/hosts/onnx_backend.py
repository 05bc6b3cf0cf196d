"""Runs ONNX's backend tests through the provider, wherever ONNX Runtime alone passes them.

python -m scripts.hosts.onnx_backend [--match REGEX]

It takes the provider's first device, which is a GPU if there is one.
"""

import argparse
import collections
import json
import multiprocessing
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import castiron
import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

PROVIDER = "CastironExecutionProvider"
KINDS = ("node", "simple")


def as_value(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def read_case(case: Any) -> tuple[onnx.ModelProto, list[Any], list[Any]]:
    if case.model_dir is None:
        return case.model, *case.data_sets[0]
    folder = Path(case.model_dir)
    inputs, outputs = (
        [onnx.load_tensor(file) for file in sorted(folder.glob(f"test_data_set_0/{side}_*.pb"))]
        for side in ("input", "output")
    )
    return onnx.load(folder / "model.onnx"), inputs, outputs


def run_case(case: Any, providers: list[Any], folder: str) -> set[str]:
    """Raises unless it passes. Gives the providers that ran nodes."""
    model, inputs, outputs = read_case(case)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers, enable_fallback=False
    )
    feeds = {port.name: as_value(value) for port, value in zip(session.get_inputs(), inputs, strict=False)}
    results = session.run(None, feeds)
    Runner.assert_similar_outputs([as_value(each) for each in outputs], results, case.rtol, case.atol)
    events = json.loads(Path(session.end_profiling()).read_text())
    return {each["args"]["provider"] for each in events if each["name"].endswith("_kernel_time")}


def register() -> None:
    onnxruntime.set_default_logger_severity(4)
    onnxruntime.register_execution_provider_library(PROVIDER, castiron.onnxruntime_provider())


def check(case: Any) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            run_case(case, ["CPUExecutionProvider"], folder)
        except Exception:
            return "failed by ONNX Runtime alone", ""
        try:
            used = run_case(case, [(PROVIDER, {"effort": "0", "threads": "1"})], folder)
        except Exception as failure:
            return "failed", f"{case.name}: {' '.join(str(failure).split())[:300]}"
    return "passed " + (
        "in plans" if used == {PROVIDER} else "in parts" if PROVIDER in used else "in ONNX Runtime"
    ), ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--match", default="")
    pattern = parser.parse_args().match
    warnings.simplefilter("ignore")
    # ONNX Runtime refuses an opset that is newer than itself, even for an operator that has not changed.
    os.environ["ALLOW_RELEASED_ONNX_OPSET_ONLY"] = "0"
    cases = [case for kind in KINDS for case in load_model_tests(kind=kind) if re.search(pattern, case.name)]
    counts: collections.Counter[str] = collections.Counter()
    with multiprocessing.get_context("spawn").Pool(initializer=register) as pool:
        for verdict, details in pool.imap_unordered(check, cases, 8):
            counts[verdict] += 1
            if details:
                print(verdict, details, flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
