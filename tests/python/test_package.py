"""The archive, unpacked somewhere else, and the examples built against it."""

import subprocess

import pytest
from conftest import PROGRAM


def output_of(*words):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    archive = (
        output_of("cmake", "--build", PROGRAM.parent, "--target", "archive").rpartition("wrote ")[2].strip()
    )
    folder = tmp_path_factory.mktemp("moved elsewhere")
    output_of("tar", "-xf", archive, "-C", folder, "--strip-components=1")
    return folder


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
    names = {line.partition(" castiron::")[2].partition("(")[0].partition("::")[0] for line in lines}
    runtime = {"Context", "Engine", "Error", "Plan", "Tensor", "name_of", "size_of"}
    assert names == runtime | ({"compile", "Network"} if library == "libcastiron.so" else set())


def test_the_runtime_needs_no_protobuf(package):
    assert "protobuf" not in output_of("ldd", package / "lib/libcastiron_runtime.so")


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
