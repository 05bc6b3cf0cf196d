"""Running programs, and ending a release whose check fails."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

# Of the 360 held-out digits. PyTorch gets the same count from the example's weights.
DIGITS_RIGHT = 357


def require(holds: object, complaint: str) -> None:
    if not holds:
        sys.exit(f"release: {complaint}")


def output_of(*words: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """What the command prints on both streams. It must succeed."""
    done = subprocess.run(
        words, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    require(done.returncode == 0, f"'{' '.join(map(str, words))}' failed:\n{done.stdout}")
    return done.stdout
