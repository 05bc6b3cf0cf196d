"""Fails if an include goes up a layer, or reaches a device's code other than through `Target`.

usage: python -m scripts.check_layers [SOURCE_FOLDER]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. A file belongs to the longest entry that its path starts with.
LAYERS = [
    "base/",
    "plan/",
    "runtime/cpu/",
    "runtime/",
    "runner/",
    "ir/",
    "frontends/",
    "passes/",
    "fusion/",
    "precision/",
    "targets/target.h",
    "targets/cpu/",
    "targets/cuda/",
    "targets/",
    "compiler/",
    "hosts/",
    "tools/",
    "cli/",
]

# Who may include the code of one device. Benchmarks measure a device, and hosts manage its memory, so they
# may ask its runtime.
DEVICE_USERS = {
    "targets/cpu/": ("targets/cpu/", "targets/choose.cpp"),
    "targets/cuda/": ("targets/cuda/", "targets/choose.cpp"),
    "runtime/cpu/": ("runtime/", "targets/cpu/", "targets/choose.cpp", "tools/bench/"),
    "runtime/cuda/": (
        "runtime/",
        "targets/cuda/",
        "targets/choose.cpp",
        "hosts/",
        "tools/bench/",
        "cli/exec/",
    ),
}

INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')


def layer_of(path: str) -> str | None:
    return max((layer for layer in LAYERS if path.startswith(layer)), key=len, default=None)


def fault_of(user: str, layer: str, header: str) -> str | None:
    if header.startswith("../"):
        return "is relative; name it from src/"
    if (used := layer_of(header)) and LAYERS.index(used) > LAYERS.index(layer):
        return f"goes up from {layer} to {used}; move what both need to the lower layer"
    if layer == "runner/" and used in ("plan/", "runtime/cpu/", "runtime/"):
        return "is inside the runtime library; use castiron/c_api.h"
    for device, users in DEVICE_USERS.items():
        if header.startswith(device) and not user.startswith(users):
            return "belongs to one device; ask the Target instead"
    return None


def faults(source: Path) -> Iterator[str]:
    for file in sorted(each for each in source.rglob("*") if each.suffix in (".h", ".cpp", ".cuh")):
        user = file.relative_to(source).as_posix()
        if (layer := layer_of(user)) is None:
            yield f"{file}: it is in no layer; add its folder to LAYERS"
            continue
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
            if (match := INCLUDE.match(line)) and (fault := fault_of(user, layer, match[1])):
                yield f'{file}:{number}: "{match[1]}" {fault}'


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1] if sys.argv[1:] else "src"))) or None)
