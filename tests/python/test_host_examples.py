"""Runs the examples of the pages on PyTorch and ONNX Runtime as they are written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import PROGRAM, examples_of


@pytest.mark.usefixtures("ci")
@pytest.mark.parametrize(
    ("page", "printed"), [("pytorch.md", "(8, 10)\n" * 2), ("onnxruntime.md", "(2, 10)\n" * 2)]
)
def test_the_examples_of_a_page_work(tmp_path, page, printed):
    if page == "pytorch.md":
        pytest.importorskip("torch")
    shutil.copy(Path(__file__).parents[2] / "examples/digits/digits.onnx", tmp_path)
    environment = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    commands = [[sys.executable, "-c", "\n".join(examples_of(page, "python"))]]
    commands += [["sh", "-ec", each] for each in examples_of(page, "sh")]
    done = [
        subprocess.run(each, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        for each in commands
    ]
    assert [each.stderr for each in done if each.returncode] == []
    assert done[0].stdout == printed
