"""A short, repeatable run of each fuzzer. `make fuzz` is the long one, with sanitizers."""

import re
import subprocess

import numpy as np
import onnx
import pytest
import tensorflow_graphs
import tvm_graphs
from conftest import PROGRAM, Program
from test_onnx_random_graphs import RandomGraph

from scripts.fuzz import PATTERNS, seeds

RUNS = 3000


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for seed in range(12):
        onnx.save(RandomGraph(seed).model, folder / f"{seed}.onnx")

    graph = tensorflow_graphs.Graph()
    image = graph.placeholder("x", -1, 6, 6, 2)
    image = graph.add("Conv2D", image, np.ones((3, 3, 2, 2), np.float32), strides=[1] * 4, padding="SAME")
    image = graph.add("MaxPool", image, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
    rows = graph.add("Reshape", graph.add("Pad", image, [[0, 0], [1, 0], [0, 1], [0, 0]]), [-1, 32])
    graph.add("Mean", graph.add("StridedSlice", rows, [0, 1], [1, 9], [1, 2], end_mask=1), [1])
    graph.save(folder)

    graph, x = tvm_graphs.Graph(), tvm_graphs.normal(2, 3)
    total = graph.kernel("add", [graph.input("x", x, [0]), graph.constant(x[:1])], x, [0])
    graph.save(folder, graph.kernel("nn.softmax", [total], x, [0], axis=1))

    for seed in range(6):
        Program(folder)("build", f"{seed}.onnx", "-o", f"{seed}.plan", "--device=cpu", "--effort=0")
    np.save(folder / "rows.npy", np.asfortranarray(x))
    np.savez(folder / "plain.npz", x=x, mask=x > 0)
    np.savez_compressed(folder / "packed.npz", x=x)
    (folder / "ranges.cache").write_text("TRT-8601-EntropyCalibration2\nx: 3c010a14\ny:0: 3d8f5c29\n")
    (folder / "timings").mkdir()
    (folder / "timings" / "entry").write_text("0.25 tiles\n-1 rows\n# matmul\n")
    return folder


def save_program(path):
    torch = pytest.importorskip("torch")

    class Small(torch.nn.Conv1d):
        def forward(self, x):
            y = super().forward(x).relu_()
            y[:, 1:].mul_(x.shape[0])
            return torch.cat([y.flatten(1), torch.max_pool1d(y, 2).sum(1)], 1).softmax(-1)

    axes = ({0: torch.export.Dim("batch")},)
    torch.export.save(torch.export.export(Small(2, 3, 2), (torch.ones(2, 2, 5),), dynamic_shapes=axes), path)


@pytest.mark.parametrize("reader", PATTERNS)
def test_a_changed_file_is_read_or_refused(examples, tmp_path, reader):
    if PATTERNS[reader] == ["*.pt2"]:
        save_program(examples / "model.pt2")
    files = []
    for seed in seeds(reader, examples):
        files.append(tmp_path / f"seed{len(files)}")
        files[-1].write_bytes(seed)
    command = [PROGRAM.parent / "tests/fuzz/fuzz_seeded", reader, str(RUNS), *files]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, errors="replace", timeout=600, check=False
    )
    assert done.returncode == 0, f"on {tmp_path / 'last-input'}: {done.stderr}"
    accepted, refused = map(int, re.findall(r"\d+", done.stdout))
    assert min(accepted, refused) > RUNS // 100
