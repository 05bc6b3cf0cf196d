"""Writes TVM's JSON graphs and params files without TVM, and runs them in the program."""

import json
import os
import struct
from dataclasses import dataclass

import numpy as np

DEVICE = os.environ.get("CASTIRON_DEVICE", "cpu")
OPTIONS = ["--device", DEVICE, "--effort", "0", "--no-fallback"]
ENCODINGS = ["strings", "typed"]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def params_bytes(tensors):
    parts = [struct.pack("<3Q", 0xF7E58D4F05049CB7, 0, len(tensors))]
    parts += [struct.pack("<Q", len(name.encode())) + name.encode() for name in tensors]
    parts.append(struct.pack("<Q", len(tensors)))
    for array in tensors.values():
        code = {"i": 0, "u": 1, "f": 2, "b": 6}[array.dtype.kind]
        parts.append(
            struct.pack("<2Q3iBBH", 0xDD5E40F096B4A13F, 0, 1, 0, array.ndim, code, array.itemsize * 8, 1)
        )
        parts += [struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes), array.tobytes()]
    return b"".join(parts)


@dataclass
class Value:
    entry: list
    array: np.ndarray
    shape: list


class Graph:
    """Each value comes with its elements, from which the stated types are taken."""

    def __init__(self, encoding="typed", **settings):
        self.encoding, self.nodes, self.constants = encoding, [], {}
        self.settings = {
            "tensorrt_version": [8, 6, 1],
            "use_implicit_batch": 0,
            "max_workspace_size": 1 << 30,
            "use_fp16": 0,
            "use_uint8": 0,
            **settings,
        }

    def input(self, name, array, dynamic=()):
        return self.add({"op": "input", "name": name, "attrs": {}}, [array], dynamic)[0]

    def constant(self, array):
        name = f"tensorrt_0_const_{len(self.constants)}"
        self.constants[name] = array
        return self.add({"op": "const", "name": name, "attrs": {}}, [array], ())[0]

    def kernel(self, name, operands, results, dynamic=(), **attributes):
        """Gives a value, or a list of them if `results` is one. `dynamic` are the axes stated as -1."""
        arrays = results if isinstance(results, list) else [results]
        attrs = {key: self.encode(value) for key, value in {**attributes, **self.settings}.items()}
        count = str if self.encoding == "strings" else int
        attrs |= {"num_inputs": count(len(operands)), "num_outputs": count(len(arrays))}
        inputs = [each.entry for each in operands]
        values = self.add(
            {"op": "kernel", "name": f"tensorrt.{name}", "inputs": inputs, "attrs": attrs}, arrays, dynamic
        )
        return values if isinstance(results, list) else values[0]

    def encode(self, value):
        value = "" if value is None else value
        if self.encoding == "typed":
            return value
        return [[str(item) for item in (value if isinstance(value, list) else [value])]]

    def add(self, node, arrays, dynamic):
        shapes = [[-1 if axis in dynamic else n for axis, n in enumerate(array.shape)] for array in arrays]
        for key, items in {"shape": shapes, "dtype": [array.dtype.name for array in arrays]}.items():
            node["attrs"][key] = [items] if self.encoding == "strings" else items
        self.nodes.append(node)
        return [Value([len(self.nodes) - 1, i, 0], array, shapes[i]) for i, array in enumerate(arrays)]

    def document(self, *heads):
        counts = [int(node["attrs"].get("num_outputs", 1)) for node in self.nodes]
        return {
            "nodes": self.nodes,
            "arg_nodes": [i for i, node in enumerate(self.nodes) if node["op"] != "kernel"],
            "heads": [head.entry for head in heads],
            "node_row_ptr": [0, *np.cumsum(counts).tolist()],
        }

    def save(self, folder, *heads):
        (folder / "graph.json").write_text(json.dumps(self.document(*heads), indent=2))
        if self.constants:
            (folder / "graph.params").write_bytes(params_bytes(self.constants))
        return "graph.json"


def run(castiron, file, feeds, outputs=("output_0",), *words):
    for name, array in feeds.items():
        np.save(castiron.folder / f"in-{name}.npy", array)
        words += ("--feed", f"{name}=in-{name}.npy")
    for name in outputs:
        words += ("--fetch", f"{name}=out-{name}.npy")
    castiron("run", file, *words, *(["--device", DEVICE] if str(file).endswith(".plan") else OPTIONS))
    return [np.load(castiron.folder / f"out-{name}.npy") for name in outputs]


def assert_all_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)


def check(castiron, file, feeds, expected, *words):
    outputs = [f"output_{i}" for i in range(len(expected))]
    assert_all_close(run(castiron, file, feeds, outputs, *words), expected)
