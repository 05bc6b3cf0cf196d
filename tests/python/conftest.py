"""The program under test. The environment variable CASTIRON names it; the default is build/castiron."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import cli_models
import pytest

PROGRAM = Path(os.environ.get("CASTIRON", Path(__file__).parents[2] / "build" / "castiron")).resolve()


def examples_of(page, language):
    """The blocks of code in a page of the docs."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


class Program:
    """Runs the program in a test's own folder."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *words, status=0, **options):
        """Gives the finished process, whose exit status must be `status` unless that is None."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 300, **options}
        command = [str(word) for word in (PROGRAM, *words)]
        done = subprocess.run(command, cwd=self.folder, errors="replace", check=False, **options)
        assert status in (None, done.returncode), f"exit status {done.returncode}: {done.stderr}"
        return done

    def refuses(self, *words, saying, status=1, **options):
        """Asserts that it fails with one error, which holds every part of `saying`, and prints no result."""
        done = self(*words, status=status, **options)
        assert done.stdout == ""
        assert done.stderr.count("error: ") == 1, done.stderr
        for part in saying:
            assert part in done.stderr


def pytest_addoption(parser):
    parser.addoption(
        "--needs-packages", action="store_true", help="fail a test that lacks a package, as CI does"
    )


def pytest_configure(config):
    if config.getoption("--needs-packages"):
        pytest.importorskip = importlib.import_module


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("CASTIRON_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def castiron(tmp_path):
    return Program(tmp_path)


@pytest.fixture
def dense_model(tmp_path):
    return cli_models.dense(tmp_path / "dense.onnx")


@pytest.fixture
def dense_plan(castiron, dense_model, tmp_path):
    plan = tmp_path / "dense.plan"
    castiron("build", dense_model, "-o", plan, "--device", "cpu", "--shape", "x=1x4,2x4,8x4")
    return plan


@pytest.fixture(scope="session")
def ci(tmp_path_factory):
    """The Python package: the installed one, or else that of the program's build."""
    if not importlib.util.find_spec("castiron"):
        folder = tmp_path_factory.mktemp("site")
        subprocess.run(
            ["cmake", "--install", PROGRAM.parent, "--component", "python", "--prefix", folder],
            check=True,
            capture_output=True,
        )
        sys.path.insert(0, str(folder))
        os.environ["PYTHONPATH"] = str(folder)
    return importlib.import_module("castiron")
