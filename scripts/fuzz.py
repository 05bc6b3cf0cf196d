"""Runs libFuzzer on each of Castiron's readers, under AddressSanitizer and UndefinedBehaviorSanitizer.

python -m scripts.fuzz [--reader onnx] [--seconds 600] FOLDER...

The small files under each FOLDER are the seeds. Inputs that fail are left in BUILD/findings.
"""

import argparse
import contextlib
import hashlib
import os
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SEPARATOR = b"\n--next file--\n"
MOST_BYTES = 1 << 16
PATTERNS = {
    "onnx": ["*.onnx"],
    "tensorflow": ["*.pb", "*.pbtxt", "graph"],
    "tvm": ["graph.json"],
    "pytorch": ["*.pt2"],
    "pt2": ["*.pt2"],
    "plan": ["*.plan"],
    "arrays": ["*.npy", "*.npz", "*.safetensors", "input_*.pb"],
    "caches": ["*.cache", "timings/*"],
}


def program_entries(path: Path) -> bytes:
    """The reader `pytorch` changes an archive's entries, and `pt2` its bytes."""
    wanted = ("models/model.json", "model_weights_config.json", "weight_0", "weight_1")
    with zipfile.ZipFile(path) as archive:
        names = [next((name for name in archive.namelist() if name.endswith(each)), None) for each in wanted]
        return SEPARATOR.join(archive.read(name) if name else b"" for name in names)


def seeds(reader: str, folder: Path) -> Iterator[bytes]:
    """Each file for the reader, with the files that go with it."""
    for pattern in PATTERNS[reader]:
        for path in sorted(folder.rglob(pattern)):
            companions = {
                "tensorflow": sorted(
                    path.parent.glob("variables/variables.*"), key=lambda each: each.suffix != ".index"
                ),
                "tvm": [path.with_suffix(".params")],
            }.get(reader, [])
            files = [each for each in (path, *companions) if each.is_file()]
            if not files or sum(each.stat().st_size for each in files) >= MOST_BYTES:
                continue
            with contextlib.suppress(zipfile.BadZipFile):
                yield (
                    program_entries(path)
                    if reader == "pytorch"
                    else SEPARATOR.join(map(Path.read_bytes, files))
                )


def fuzz(reader: str, options: argparse.Namespace) -> bool:
    corpus, findings = options.build / "corpus" / reader, options.build / "findings"
    corpus.mkdir(parents=True, exist_ok=True)
    findings.mkdir(exist_ok=True)
    for folder in options.folders:
        for seed in seeds(reader, folder):
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    flags = [f"-max_total_time={options.seconds}", f"-max_len={MOST_BYTES}", "-len_control=0", "-timeout=60"]
    flags += ["-rss_limit_mb=4096", f"-artifact_prefix={findings}/{reader}-"]
    log = findings / f"{reader}.log"
    with log.open("w") as file:
        command = [options.build / "tests/fuzz/fuzz", f"--reader={reader}", *flags, corpus]
        status = subprocess.run(command, stderr=file, check=False).returncode
    print(
        f"{reader}: {f'failed; see {log}' if status else log.read_text(errors='replace').splitlines()[-1]}",
        flush=True,
    )
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    parser.add_argument("--build", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--reader", action="append", choices=PATTERNS)
    parser.add_argument("--seconds", type=int, default=600)
    options = parser.parse_args()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return int(not all(list(pool.map(lambda reader: fuzz(reader, options), options.reader or PATTERNS))))


if __name__ == "__main__":
    sys.exit(main())
