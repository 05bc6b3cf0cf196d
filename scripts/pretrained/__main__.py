"""Checks the program on pretrained models, which are downloaded and exported on first use."""

import argparse
import sys
from pathlib import Path

from . import case
from .catalog import NAMES, prepare


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.pretrained", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL[.EXPORTER]", help="default: " + " ".join(NAMES))
    parser.add_argument("--program", type=Path, default=Path("build/castiron"))
    parser.add_argument("--cache", type=Path, default=Path(".cache/models"), help="holds the prepared models")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--effort", default="2")
    parser.add_argument("--prepare-only", action="store_true", help="fill the cache and check nothing")
    options = parser.parse_args()
    chosen = []
    for word in options.names:
        matches = [name for name in NAMES if word in (name, name.partition(".")[0])]
        if not matches:
            parser.error(f"there is no model '{word}'; the models are {', '.join(NAMES)}")
        chosen += matches
    options.names = chosen or NAMES
    if not options.prepare_only and not options.program.is_file():
        parser.error(f"there is no program at '{options.program}'; run make, or give --program")
    return options


def passes(folder: Path, precision: str, options: argparse.Namespace) -> bool:
    label = f"{folder.name:<24} {options.device} {precision}"
    flags = ["--device", options.device, "--effort", options.effort]
    try:
        error = case.check(options.program.resolve(), folder, precision, flags)
    except case.MismatchError as mismatch:
        print(f"{label}  FAILED: {mismatch}", flush=True)
        return False
    print(f"{label}  passed, relative error {error:.1e}", flush=True)
    return True


def main() -> int:
    options = parse_arguments()
    verdicts = []
    for name in options.names:
        folder = options.cache / name
        prepare(folder)
        if not options.prepare_only:
            verdicts += [passes(folder, kind, options) for kind in case.precisions(folder, options.device)]
    if verdicts:
        print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
