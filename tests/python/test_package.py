"""The archive, unpacked somewhere else, and the examples built against it."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from conftest import PROGRAM


def output_of(*words, **options):
    done = subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def unpacked(name, folder):
    built = output_of("cmake", "--build", PROGRAM.parent, "--target", f"{name}-archive")
    output_of("tar", "-xf", built.rpartition("wrote ")[2].strip(), "-C", folder, "--strip-components=1")
    return folder


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return unpacked("castiron", tmp_path_factory.mktemp("moved elsewhere"))


@pytest.mark.parametrize("file", ["bin/castiron", "lib/libcastiron.so", "lib/libcastiron_runtime.so"])
def test_it_brings_every_library_that_a_bare_system_lacks(package, file):
    found = [line.split() for line in output_of("ldd", package / file).splitlines() if "=>" in line]
    outside = {
        words[0].partition(".")[0] for words in found if not " ".join(words[2:]).startswith(str(package))
    }
    assert outside <= {"libc", "libm", "libz", "libgcc_s", "libstdc++"}


@pytest.mark.parametrize("library", ["libcastiron.so", "libcastiron_runtime.so"])
def test_only_the_public_interface_is_exported(package, library):
    lines = output_of(
        "nm", "--dynamic", "--defined-only", "--demangle", package / "lib" / library
    ).splitlines()
    lines = [line for line in lines if " T castiron_" not in line]
    names = {line.partition(" castiron::")[2].partition("(")[0].partition("::")[0] for line in lines}
    runtime = {"Context", "Engine", "Error", "Plan", "Tensor", "name_of", "size_of"}
    compiler = {"compile", "set_option", "Network", "read_weights", "read_lora"}
    assert {name.removesuffix("[abi:cxx11]") for name in names} == runtime | (
        compiler if library == "libcastiron.so" else set()
    )


def test_the_runtime_needs_no_protobuf(package):
    assert "protobuf" not in output_of("ldd", package / "lib/libcastiron_runtime.so")


@pytest.mark.parametrize("order", [1, -1], ids=["library first", "module first"])
def test_one_process_may_load_the_library_and_the_python_module(package, ci, dense_model, order):
    loads = ["ctypes.CDLL(sys.argv[1])", "import castiron"][::order]
    build = "print(castiron.compile(sys.argv[2], device='cpu').device)"
    script = "; ".join(["import ctypes, sys", *loads, build])
    assert output_of(sys.executable, "-c", script, package / "lib/libcastiron.so", dense_model) == "cpu\n"


def test_the_examples_build_and_classify_digits(package, tmp_path):
    examples, plan = package / "share/castiron/examples", tmp_path / "digits.plan"
    output_of("cmake", "-S", examples, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={package}")
    output_of("cmake", "--build", tmp_path)
    output_of(tmp_path / "compile_model", examples / "digits/digits.onnx", plan)
    # PyTorch gets the same count from these weights.
    assert "357 of 360" in output_of(tmp_path / "classify_digits", plan, examples / "digits/held_out.txt")
    assert "image: float32[batch, 1, 8, 8]" in output_of(package / "bin/castiron", "inspect", plan)
    # Each image gives its own filter a mean of 2 and the other 0, and 1 / (1 + exp(-2)) is 0.88.
    assert output_of(tmp_path / "define_network") == "vertical 0.88\nhorizontal 0.88\n"
    output_of(tmp_path / "c_compile", examples / "digits/digits.onnx", plan)
    assert output_of(tmp_path / "c_classify", plan).startswith("it is a 7; the code for ")


def test_a_c_client_needs_only_the_runtime_archive(package, tmp_path):
    runtime = unpacked("castiron-runtime", tmp_path)
    assert {path.name.partition(".")[0] for path in runtime.glob("lib/*.so*")} == {
        "libcastiron_runtime",
        "libfmt",
        "libhwy",
    }
    environment = os.environ | {
        "PKG_CONFIG_PATH": str(runtime / "lib/pkgconfig"),
        "LD_LIBRARY_PATH": str(runtime / "lib"),
    }
    flags = shlex.split(output_of("pkg-config", "--cflags", "--libs", "castiron-runtime", env=environment))
    examples, client = package / "share/castiron/examples", tmp_path / "client"
    output_of("cc", "-std=c99", "-Wall", "-Werror", examples / "c/classify.c", *flags, "-o", client)
    output_of(PROGRAM, "build", examples / "digits/digits.onnx", "-o", tmp_path / "digits.plan")
    assert output_of(client, tmp_path / "digits.plan", env=environment).startswith("it is a 7")
    failed = subprocess.run(
        [client, "absent.plan"], env=environment, capture_output=True, text=True, check=False
    )
    assert (failed.returncode, "'absent.plan'" in failed.stderr) == (1, True)


def test_a_failed_pip_install_names_every_library_that_setup_installs():
    root = Path(__file__).parents[2]
    remedy = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["scikit-build"]["messages"]
    installed = re.search(r'libraries="(.*?)"', (root / "scripts/setup").read_text(), re.DOTALL)[1].split()
    assert set(installed) - set(remedy["after-failure"].split()) == {"libgtest-dev", "libgmock-dev"}
