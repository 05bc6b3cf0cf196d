"""GraphDefs and SavedModels as text, and checkpoint bundles, written without TensorFlow."""

import struct

import numpy as np

TYPES = {
    "float32": "DT_FLOAT",
    "int32": "DT_INT32",
    "int64": "DT_INT64",
    "bool": "DT_BOOL",
    "uint8": "DT_UINT8",
}


class Raw(str):
    """An attribute's value that is already in the text format."""


def dtype(name):
    return Raw(f"type: {TYPES[name]}")


def extents(sizes):
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def shape(*sizes):
    return Raw(f"shape {{ {extents(sizes)} }}")


def callee(name):
    return Raw(f'func {{ name: "{name}" }}')


def value_text(value):
    if isinstance(value, Raw):
        return value
    if isinstance(value, list):
        return "list { " + " ".join(map(value_text, value)) + " }"
    field = {bool: "b", int: "i", float: "f", str: "s"}[type(value)]
    return f'{field}: "{value}"' if field == "s" else f"{field}: {str(value).lower()}"


class Graph:
    """Each method that adds a node gives its name."""

    def __init__(self):
        self.nodes = []
        self.functions = []

    def add(self, op, *inputs, name=None, **attributes):
        name = name or f"n{len(self.nodes)}"
        position = len(self.nodes)
        self.nodes.append("")
        fields = [f'input: "{each if isinstance(each, str) else self.constant(each)}"' for each in inputs]
        fields += [
            f'attr {{ key: "{key}" value {{ {value_text(each)} }} }}' for key, each in attributes.items()
        ]
        self.nodes[position] = f'{{ name: "{name}" op: "{op}" {" ".join(fields)} }}'
        return name

    def constant(self, value, *controls, name=None):
        array = np.asarray(value)
        if not isinstance(value, np.ndarray) and array.dtype != bool:
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        content = "".join(f"\\{byte:03o}" for byte in array.tobytes())
        fields = f"dtype: {TYPES[array.dtype.name]} tensor_shape {{ {extents(array.shape)} }}"
        fields += f' tensor_content: "{content}"'
        return self.add("Const", *controls, name=name, value=Raw(f"tensor {{ {fields} }}"))

    def placeholder(self, name, *sizes, kind="float32"):
        return self.add("Placeholder", name=name, dtype=dtype(kind), shape=shape(*sizes))

    def define(self, name, arguments, body, results):
        header = [f'input_arg {{ name: "{each}" }}' for each in arguments]
        header += [f'output_arg {{ name: "r{i}" }}' for i in range(len(results))]
        parts = [f"node_def {node}" for node in body.nodes]
        parts += [f'ret {{ key: "r{i}" value: "{each}" }}' for i, each in enumerate(results)]
        self.functions.append(
            f'function {{ signature {{ name: "{name}" {" ".join(header)} }} {" ".join(parts)} }}'
        )
        return callee(name)

    def text(self):
        return (
            "".join(f"node {node}\n" for node in self.nodes) + f"library {{ {' '.join(self.functions)} }}\n"
        )

    def save(self, folder):
        (folder / "graph").write_text(self.text())
        return "graph"


def run(castiron, model, feeds, outputs, *flags):
    """Builds a plan with the shapes that the model states, and gives the named outputs."""
    castiron("build", model, "-o", "plan", "--device", "cpu", "--effort", "0", *flags)
    words = []
    for i, (name, array) in enumerate(feeds.items()):
        np.save(castiron.folder / f"in{i}.npy", array)
        words += ["--feed", f"{name}=in{i}.npy"]
    for i, name in enumerate(outputs):
        words += ["--fetch", f"{name}=out{i}.npy"]
    castiron("run", "plan", *words)
    return [np.load(castiron.folder / f"out{i}.npy") for i in range(len(outputs))]


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def checksum(data):
    total = 0xFFFFFFFF
    for byte in data:
        total ^= byte
        for _ in range(8):
            total = total >> 1 ^ (total & 1) * 0x82F63B78
    total ^= 0xFFFFFFFF
    return struct.pack("<I", ((total >> 15 | total << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def table(rows, false_handle=None):
    """A LevelDB table with one block of data. Its index may give that block a false place and size."""
    content = bytearray()

    def add_block(entries):
        block = b"".join(
            b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in entries
        )
        block += struct.pack("<II", 0, 1)
        handle = varint(len(content)) + varint(len(block))
        content.extend(block + b"\0" + checksum(block + b"\0"))
        return handle

    data = add_block(sorted(rows.items()))
    handles = add_block([]) + add_block([(b"\xff", false_handle or data)])
    return bytes(content) + handles.ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57)


def write_checkpoint(folder, vectors):
    """Each float32 vector gets a shard of its own."""
    folder.mkdir(parents=True)
    rows = {b"": bytes([0x08, len(vectors)])}
    for shard, (key, vector) in enumerate(vectors.items()):
        data = np.float32(vector).tobytes()
        (folder / f"variables.data-{shard:05}-of-{len(vectors):05}").write_bytes(data)
        fields = [0x08, 1, 0x12, 4, 0x12, 2, 0x08, len(vector), 0x18, shard, 0x28, len(data), 0x35]
        rows[key.encode()] = bytes(fields) + checksum(data)
    (folder / "variables.index").write_bytes(table(rows))
