"""Compiles the smallest model of each of timm's families with torch.compile, whole, and checks its result.

python -m scripts.hosts.timm_families [--match REGEX]

Errors are against float64, and may be three times PyTorch's own. On a GPU the model is in FP16.
"""

import argparse
import collections
import copy
import importlib
import multiprocessing
import re
import sys
import warnings

import timm
import torch

from ..bench.families.export import like_trained
from ..bench.families.networks import picture

SIZES = (
    "atto",
    "femto",
    "pico",
    "nano",
    "tiny",
    "xxs",
    "_xs",
    "b0",
    "18",
    "26",
    "small",
    "_s",
    "_t",
    "50",
    "base",
)
MOST_PARAMETERS = 70e6


def smallest_models() -> list[str]:
    def rank(name: str) -> int:
        return next((number for number, word in enumerate(SIZES) if word in name), len(SIZES))

    families = (timm.list_models(module=module) for module in timm.list_modules())
    return [min(names, key=rank) for names in families if names]


def check(name: str) -> tuple[str, str]:
    """Gives a verdict, and its details."""
    warnings.simplefilter("ignore")
    importlib.import_module("castiron.torch")
    torch.compiler.reset()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.device("meta"):
        if sum(each.numel() for each in timm.create_model(name).parameters()) > MOST_PARAMETERS:
            return "too large", ""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(name, exportable=True).to(device)
    model, (image,) = like_trained(model, (picture(3, *model.pretrained_cfg["input_size"]).to(device),))
    expected = copy.deepcopy(model).double()(image.double())

    def error_of(module: torch.nn.Module) -> float:
        with torch.autocast(device, torch.half, enabled=device == "cuda"):
            return float((module(image).float() - expected).norm() / expected.norm())

    limit = max(5e-3 if device == "cuda" else 1e-3, 3 * error_of(model))
    try:
        error = error_of(
            torch.compile(
                model, backend="castiron", fullgraph=True, options={"effort": 0, "allow_fallback": False}
            )
        )
    except Exception as failure:
        return "not whole", f"{name}: {str(failure)[:400]}"
    return ("passed", "") if error <= limit else ("wrong", f"{name}: error {error:.3g}, limit {limit:.3g}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--match", default="")
    pattern = parser.parse_args().match
    counts: collections.Counter[str] = collections.Counter()
    with multiprocessing.get_context("spawn").Pool() as pool:
        for verdict, details in pool.imap_unordered(
            check, [name for name in smallest_models() if re.search(pattern, name)]
        ):
            counts[verdict] += 1
            if details:
                print(verdict, details, flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return int(bool(counts["wrong"] or counts["not whole"]))


if __name__ == "__main__":
    sys.exit(main())
