"""The Windows zip under Wine. scripts/check-windows sets them up, and runs test_runner.py there too."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cli_models import DIGITS, X, Y
from test_plugins import chain

pytestmark = pytest.mark.skipif(
    "CASTIRON_WINDOWS_PACKAGE" not in os.environ, reason="make check-windows runs these"
)

ROOT = Path(__file__).parents[2]
PACKAGE = Path(os.environ.get("CASTIRON_WINDOWS_PACKAGE", ""))
DLL, RUNNER = PACKAGE / "bin/castiron_runtime.dll", PACKAGE / "bin/castiron-run.exe"
MINGW = ("x86_64-w64-mingw32-gcc-posix", "-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{PACKAGE}/include")
RUN = ("m.plan", "--feed=x=x.npy", "--fetch=y=y.npy")


@pytest.fixture
def call(tmp_path):
    """Runs a command in the test's folder, and gives all that it printed."""

    def run(*words, status=0, **variables):
        done = subprocess.run(
            [str(word) for word in words],
            cwd=tmp_path,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=120,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    return run


@pytest.fixture
def build(castiron, dense_model, tmp_path):
    np.save(tmp_path / "x.npy", X)
    return lambda *flags: castiron("build", dense_model, "-o", "m.plan", "--effort=0", *flags)


@pytest.fixture
def driver():
    """Installs the stand-in for NVIDIA's driver where the real one would be."""
    installed = Path(os.environ["WINEPREFIX"], "drive_c/windows/system32/nvcuda.dll")
    shutil.copy(os.environ["CASTIRON_FAKE_NVCUDA"], installed)
    yield
    installed.unlink()


@pytest.fixture
def share(tmp_path):
    """The test's folder as a network share."""
    link = Path(os.environ["WINEPREFIX"], "dosdevices/unc/server/share")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(tmp_path)
    return r"\\server\share"


def test_the_runtime_and_its_program_are_under_5_mb():
    assert 0 < DLL.stat().st_size + RUNNER.stat().st_size < 5_000_000


@pytest.mark.parametrize(("file", "own"), [(DLL, set()), (RUNNER, {DLL.name})], ids=["dll", "program"])
def test_it_needs_only_the_dlls_of_windows(call, file, own):
    needed = re.findall(r"DLL Name: (\S+)", call("x86_64-w64-mingw32-objdump", "-p", file))
    assert {name.lower() for name in needed} == {"kernel32.dll", "advapi32.dll", "msvcrt.dll"} | own


def test_it_exports_the_runtimes_c_api_and_nothing_else(call):
    table = call("x86_64-w64-mingw32-objdump", "-p", DLL).partition("[Ordinal/Name Pointer] Table\n")[2]
    exported = set(re.findall(r"\] (\S+)", table.partition("\n\n")[0]))
    source = "".join(each.read_text(encoding="utf-8") for each in ROOT.glob("src/runtime/c_*.cpp"))
    assert exported == set(re.findall(r"^\w.* (castiron_\w+)\(", source, re.MULTILINE)) != set()


def test_a_client_from_mingw(call, build, tmp_path):
    build("--device=cpu")
    plan = (tmp_path / "m.plan").rename(tmp_path / "модель 🍳.plan")
    call(
        *MINGW, ROOT / "tests/windows/client.c", f"-L{PACKAGE}/lib", "-lcastiron_runtime", "-o", "client.exe"
    )
    shutil.copy(DLL, tmp_path)
    before = set(tmp_path.iterdir())
    steps = dict(line.rstrip().split(": ", 1) for line in call("wine", "client.exe").splitlines())
    assert steps.pop("load by a path in a code page") == "1 a path is not UTF-8; convert it to that"
    assert steps.pop("save while mapped").startswith("1 cannot replace 'копия.plan'")
    assert steps.pop("run into too little").startswith("1 output 'y' takes 24 bytes, but the buffer holds 23")
    assert [float(word) for word in steps.pop("y").split()] == Y.ravel().tolist()
    assert steps.pop("threads") == "400 of 400"
    assert steps == dict.fromkeys(["load", "save", "map", "save afterwards", "open", "context", "run"], "0")
    (copy,) = set(tmp_path.iterdir()) - before
    assert (copy.name, copy.read_bytes()) == ("копия.plan", plan.read_bytes())


def test_a_client_for_microsofts_abi(call, build, tmp_path):
    build("--device=cpu")
    flags = ("--target=x86_64-pc-windows-msvc", "-ffreestanding", "-Wall", "-Werror", f"-I{PACKAGE}/include")
    call("clang-19", *flags, "-c", ROOT / "tests/windows/msvc_client.c", "-o", "client.obj")
    call(
        "lld-link-19",
        "-entry:start",
        "-subsystem:console",
        "client.obj",
        PACKAGE / "lib/castiron_runtime.lib",
    )
    shutil.copy(DLL, tmp_path)
    call("wine", "client.exe", status=X.ndim)


def test_the_example_builds_with_the_cmake_package(call, castiron, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(client C)\nfind_package(castiron-runtime REQUIRED)\n"
        f'add_executable(client "{ROOT}/examples/c/classify.c")\n'
        "target_link_libraries(client PRIVATE castiron::runtime)\n"
    )
    cross = ("-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_C_COMPILER={MINGW[0]}")
    call("cmake", "-GNinja", "-Bb", *cross, f"-DCMAKE_PREFIX_PATH={PACKAGE}")
    call("cmake", "--build", "b")
    shutil.copy(DLL, tmp_path / "b")
    castiron("build", DIGITS, "-o", "m.plan", "--device=cpu", "--effort=0")
    assert call("wine", "b/client.exe", "m.plan").startswith("it is a 7")


def test_a_plugin_is_a_dll(call, castiron, share, tmp_path):
    source, x = ROOT / "examples/plugin.c", np.random.default_rng(0).normal(size=(3, 70)).astype(np.float32)
    (tmp_path / "插件").mkdir()
    call("cc", "-shared", "-fPIC", f"-I{PACKAGE}/include", source, "-o", "plugin.so")
    call(*MINGW, "-shared", source, "-o", "插件/plugin.dll")
    model = chain(tmp_path / "m.onnx", "Tanh", ("Scale", {"factor": 2.5}), "Differences")
    castiron("build", model, "-o", "m.plan", "--device=cpu", "--effort=0", "--plugin=plugin.so")
    np.save(tmp_path / "x.npy", x)
    call("wine", RUNNER, *RUN, "--plugin=插件/plugin.dll")
    # Wine 8 loads a DLL from a share only by this form of its path.
    call("wine", RUNNER, *RUN, rf"--plugin=\\?\UNC{share[1:]}\插件\plugin.dll")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.diff(np.tanh(x) * 2.5), atol=1e-5)
    assert "cannot load the plugin 'plugin.so'" in call("wine", RUNNER, *RUN, "--plugin=plugin.so", status=1)


@pytest.mark.parametrize("form", [".", "{drive}", r"\\?\{drive}", "{share}"])
def test_each_form_of_path_is_read_written_and_protected(call, build, share, tmp_path, form):
    build("--device=cpu")
    folder = form.format(drive="Z:" + str(tmp_path).replace("/", "\\"), share=share)
    call("wine", RUNNER, rf"{folder}\m.plan", rf"--feed=x={folder}\x.npy", rf"--fetch=y={folder}\y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), Y)
    assert "which is the plan" in call("wine", RUNNER, *RUN[:2], rf"--fetch=y={folder}\m.plan", status=1)


def test_names_of_files_follow_the_rules_of_windows(call, build):
    build("--device=cpu")
    assert call("wine", RUNNER, *RUN[:2], "--fetch=y=NUL") == ""
    assert "which is a feed" in call("wine", RUNNER, *RUN[:2], "--fetch=y=X.NPY", status=1)
    assert "the same file" in call("wine", RUNNER, *RUN[:2], "--fetch=y=é.npy", "--fetch=z=É.npy", status=1)


def test_each_instruction_set_classifies_digits(call, castiron, tmp_path):
    table = np.loadtxt(DIGITS.with_name("held_out.txt"), np.float32)
    np.save(tmp_path / "x.npy", table[:, 1:].reshape(-1, 1, 8, 8))
    castiron("build", DIGITS, "-o", "m.plan", "--device=cpu", "--effort=0")
    words = ("m.plan", "--feed=image=x.npy", "--fetch=logits=y.npy")
    # A set that the processor lacks gives way to the best that it has.
    for name in ("baseline", "avx2", "avx512"):
        call("wine", RUNNER, *words, CASTIRON_CPU=name)
        assert np.sum(np.load(tmp_path / "y.npy").argmax(1) == table[:, 0]) == 357
    assert "CASTIRON_CPU is 'никакой'" in call("wine", RUNNER, *words, status=1, CASTIRON_CPU="никакой")


def test_a_gpu_plan_is_loaded_and_launched(call, build, driver, tmp_path):
    build("--device=cuda", "--target=sm_90", "--precision=fp16")
    said = call("wine", RUNNER, *RUN, FAKE_DRIVER_CUDA="13000")
    assert "launched gemm" in said
    # No kernel runs, so the output is what the stand-in fills the card's memory with.
    assert np.load(tmp_path / "y.npy").tobytes() == b"\x11" * Y.nbytes
    timed = call("wine", RUNNER, "m.plan", "--bench", "--duration=0", "--warm-up=0", FAKE_DRIVER_CUDA="13000")
    assert "device      fake card" in timed


def test_a_busy_gpu_is_passed_over(call, build, driver, tmp_path):
    build("--device=cuda,cpu", "--target=sm_90")
    assert "another process holds it" in call(
        "wine", RUNNER, *RUN, FAKE_DRIVER="busy", FAKE_DRIVER_CUDA="13000"
    )
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), Y)


def test_a_driver_outside_system32_is_not_loaded(call, build, tmp_path):
    """The folder is the program's, the current one, and on the PATH."""
    build("--device=cuda,cpu", "--target=sm_90")
    for file in (DLL, RUNNER, os.environ["CASTIRON_FAKE_NVCUDA"]):
        shutil.copy(file, tmp_path)
    said = call("wine", RUNNER.name, *RUN, WINEPATH=str(tmp_path))
    assert "the NVIDIA driver (nvcuda.dll) is not installed" in said
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), Y)
