"""Runs every example of docs/getting-started.md, in order."""

import os
import re
import sys
from pathlib import Path

import pytest
from test_package import output_of, package  # noqa: F401

PAGE = Path(__file__).parents[2] / "docs/getting-started.md"


@pytest.mark.usefixtures("ci")
def test_the_examples_work_as_they_are_written(package, tmp_path):  # noqa: F811
    pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    where = {"cwd": tmp_path, "env": os.environ | {"PATH": f"{package}/bin:{os.environ['PATH']}"}}
    linked = (f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-lcastiron_runtime")
    printed = ""
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL):
        if language == "cpp":
            output_of("c++", "-std=c++20", "-xc++", "-", *linked, "-o", "app", input=code, **where)
            printed += output_of("./app", **where)
        else:
            printed += output_of(
                *{"python": (sys.executable, "-c"), "sh": ("sh", "-ec")}[language], code, **where
            )
    for words in ("right  'logits'", "image: 32x3x64x64", "10 logits on "):
        assert words in printed
