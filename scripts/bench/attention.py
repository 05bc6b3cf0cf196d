"""Times FP16 attention in turns with the faster of PyTorch's cuDNN and flash kernels, on a GPU."""

import itertools

import numpy as np
import onnx
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .tables import header, row, times
from .torch_peer import median_ms
from .workload import Runner, Workload

# Of all sequences together, and of all heads together, as in the FlashAttention papers.
TOKENS, WIDTH = 16384, 2048


def write_model(work: Workload, causal: bool) -> None:
    ports = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT16, work.expected.shape)
        for name in (*work.feeds, "output")
    ]
    node = onnx.helper.make_node("Attention", list(work.feeds), ["output"], is_causal=int(causal))
    graph = onnx.helper.make_graph([node], "attention", ports[:-1], ports[-1:])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 23)]), work.model)


def peer(heads: list[torch.Tensor], causal: bool, backend: SDPBackend) -> tuple[float, torch.Tensor]:
    graph = torch.cuda.CUDAGraph()
    with sdpa_kernel(backend):
        result = torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=causal)
        with torch.cuda.graph(graph):
            torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=causal)
    return median_ms(graph), result


def print_table(runner: Runner) -> None:
    header("Head size", "Tokens", "Mask", "TFLOP/s", "cuDNN", "Flash", "Ratio to the faster", "Difference")
    torch.manual_seed(0)
    for size, tokens, causal in itertools.product((64, 128), (2048, 8192), (False, True)):
        shape = (TOKENS // tokens, WIDTH // size, tokens, size)
        heads = [torch.randn(shape, device="cuda", dtype=torch.half) for _ in "qkv"]
        cudnn, result = peer(heads, causal, SDPBackend.CUDNN_ATTENTION)
        flash, _ = peer(heads, causal, SDPBackend.FLASH_ATTENTION)
        feeds = {name: tensor.cpu().numpy() for name, tensor in zip("qkv", heads, strict=True)}
        work = Workload(runner.scratch, "", feeds, result.cpu().numpy().astype(np.float32))
        write_model(work, causal)
        runner.build(work, "fp16")
        ours = runner.milliseconds(work)
        operations = 4 * TOKENS * WIDTH * tokens / (2 if causal else 1)
        rates = [f"{operations / span / 1e9:.0f}" for span in (ours, cudnn, flash)]
        labels = (str(size), str(tokens), "causal" if causal else "none")
        row(*labels, *rates, times(min(cudnn, flash) / ours), f"{runner.error(work):.4f}")
