"""Times a long LSTM on the CPU, in turns with ONNX Runtime. It needs the Python package."""

import functools
import timeit

import castiron
import numpy as np
import onnx
import onnxruntime

STEPS = 10_000
TURNS = 40


def lstm(hidden: int) -> bytes:
    random = np.random.default_rng(0)
    weights = [
        onnx.numpy_helper.from_array(0.05 * random.standard_normal((1, 4 * hidden, hidden), np.float32), name)
        for name in ("w", "r")
    ]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("LSTM", ["x", "w", "r"], ["y"], hidden_size=hidden)],
        "lstm",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["steps", 1, hidden])],
        [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        weights,
    )
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 18)])
    return bytes(model.SerializeToString())


def main() -> None:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    print("| Hidden size | ms | ONNX Runtime, ms |\n|---:|---:|---:|")
    for hidden in (32, 128, 256, 512):
        model = lstm(hidden)
        x = np.random.default_rng(1).standard_normal((STEPS, 1, hidden), np.float32)
        ours = functools.partial(castiron.compile(model, device="cpu", threads=1), x)
        theirs = functools.partial(onnxruntime.InferenceSession(model, settings).run, None, {"x": x})
        np.testing.assert_allclose(ours()["y"], theirs()[0], atol=1e-5)
        seconds = np.min(
            [[timeit.timeit(run, number=1) for run in (ours, theirs)] for _ in range(TURNS)], axis=0
        )
        print(f"| {hidden} | {1000 * seconds[0]:.1f} | {1000 * seconds[1]:.1f} |")


if __name__ == "__main__":
    main()
