"""Checks a release's archives, unpacked in a temporary folder.

python -m scripts.releasing.check_archives TOOLS_FOLDER RELEASE_FOLDER
"""

import platform
import re
import sys
import tempfile
from pathlib import Path

from .commands import DIGITS_RIGHT, output_of, require

MOST_RUNTIME_BYTES = 5_000_000


class OldestSystem:
    """glibc 2.28 and GCC 7's libraries, through that glibc's own loader."""

    def __init__(self, tools: Path) -> None:
        glibc = tools / f"toolchain/{platform.machine()}-conda-linux-gnu/sysroot/lib64"
        self.folders = [glibc, tools / "oldest/lib"]
        path = ":".join(map(str, self.folders))
        self.loader: list[str | Path] = [glibc / "ld-2.28.so", "--inhibit-cache", "--library-path", path]

    def run(self, *words: str | Path) -> str:
        return output_of(*self.loader, *words, env={})

    def check_loads(self, binary: Path, archive: Path) -> None:
        """Every library, version and symbol that it needs must be in this system or in the archive."""
        # These make the loader do what `ldd -r` does.
        tracing = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_BIND_NOW": "1", "LD_WARN": "1"}
        trace = output_of(*self.loader, binary, env=tracing)
        # Triton's server has the symbols that its backend calls.
        is_whole = "not found" not in trace and not re.search("undefined symbol: (?!TRITON)", trace)
        require(is_whole, f"{binary.name} needs more than glibc 2.28 and GCC 7's libraries:\n{trace}")
        for library in map(Path, re.findall(r"=> (.+) \(0x", trace)):
            is_there = any(library.is_relative_to(folder) for folder in [archive, *self.folders])
            require(is_there, f"{binary.name} needs {library}, which is not in its archive")


def unpack(pattern: str, release: Path, folder: Path) -> Path:
    (archive,) = release.glob(pattern)
    folder.mkdir()
    output_of("tar", "-xf", archive, "-C", folder, "--strip-components=1")
    return folder


def files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]


def check_binaries(archive: Path, oldest: OldestSystem) -> None:
    for binary in files_in(archive):
        if binary.read_bytes().startswith(b"\x7fELF"):
            oldest.check_loads(binary, archive)
            for path in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", output_of("readelf", "--dynamic", binary)):
                is_relative = all(folder.startswith("$ORIGIN") for folder in path.split(":") if folder)
                require(is_relative, f"{binary.name} looks for libraries outside its archive, in {path}")


def check_licenses(archive: Path, tools: Path) -> None:
    for library in (tools / "licenses").iterdir():
        is_there = (archive / f"share/castiron/licenses/{library.name}.txt").exists()
        require(is_there, f"the licence of {library.name} is missing; add it in cmake/Package.cmake")


def build_client(source: Path, archive: Path, library: str, folder: Path) -> Path:
    """Compiles a program with the system's compiler, as a user would."""
    client, lib = folder / source.stem, archive / "lib"
    linked = [f"-I{archive}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", f"-l{library}"]
    output_of("c++", "-std=c++20", source, *linked, "-o", client)
    return client


def check_use(full: Path, runtime: Path, oldest: OldestSystem, folder: Path) -> None:
    digits, plan = full / "share/castiron/examples/digits", folder / "digits.plan"
    oldest.run(full / "bin/castiron", "build", digits / "digits.onnx", "-o", plan, "--device", "cpu")
    oldest.run(full / "bin/castiron", "verify", plan, "--model", digits / "digits.onnx")
    oldest.run(runtime / "bin/castiron-run", plan, "--bench", "--duration", "0.1")

    classify = build_client(digits / "classify.cpp", runtime, "castiron_runtime", folder)
    printed = output_of(classify, plan, digits / "held_out.txt")
    require(f"({DIGITS_RIGHT} of 360" in printed, f"the runtime archive misreads the digits: {printed}")
    output_of(build_client(Path(__file__).with_name("exceptions.cpp"), full, "castiron", folder), digits)


def main() -> None:
    tools, release = map(Path, sys.argv[1:])
    oldest = OldestSystem(tools)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        full = unpack("castiron-[0-9]*.tar.gz", release, folder / "full")
        runtime = unpack("castiron-runtime-*.tar.gz", release, folder / "runtime")
        size = sum(path.stat().st_size for path in files_in(runtime))
        require(
            size < MOST_RUNTIME_BYTES,
            f"the runtime takes {size:,} bytes; keep it under {MOST_RUNTIME_BYTES:,}",
        )
        check_binaries(full, oldest)
        check_binaries(runtime, oldest)
        check_licenses(full, tools)
        check_use(full, runtime, oldest, folder)
    print(f"both archives work on glibc 2.28, and the unpacked runtime takes {size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
