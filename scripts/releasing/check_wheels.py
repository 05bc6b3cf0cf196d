"""Installs a release's wheel for each interpreter, away from the checkout and with no compiler, and uses it.

python -m scripts.releasing.check_wheels RELEASE_FOLDER PYTHON...
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from .commands import DIGITS_RIGHT, output_of, require

DIGITS = Path(__file__).parents[2] / "examples/digits"


def check_install(python: Path, release: Path, folder: Path) -> None:
    shutil.copytree(DIGITS, folder, dirs_exist_ok=True)
    output_of(python, "-m", "venv", folder / "venv")
    programs = folder / "venv/bin"
    environment = os.environ | {
        "PATH": str(programs),
        "PYTHONPATH": "",
        "CASTIRON_CACHE": str(folder / "cache"),
    }

    def run(program: str, *words: str | Path) -> str:
        return output_of(programs / program, *words, cwd=folder, env=environment)

    # Castiron itself must come from the release, whatever the index has.
    run("pip", "download", "--no-index", "--no-deps", "--find-links", release, "castiron")
    (wheel,) = folder.glob("*.whl")
    run("pip", "install", "--only-binary", ":all:", wheel)
    printed = run("python", "classify.py", "digits.onnx", "held_out.txt")
    require(f"({DIGITS_RIGHT} of 360" in printed, f"{wheel.name} misreads the digits: {printed}")
    run("castiron", "build", "digits.onnx", "-o", "digits.plan", "--device", "cpu")
    run("castiron", "verify", "digits.plan", "--model", "digits.onnx")
    print(f"{wheel.name} works in {run('python', '--version').strip()}")


def main() -> None:
    release, *pythons = map(Path, sys.argv[1:])
    for python in pythons:
        with tempfile.TemporaryDirectory() as folder:
            check_install(python, release, Path(folder))


if __name__ == "__main__":
    main()
