"""The program, which the package holds."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "castiron"
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
