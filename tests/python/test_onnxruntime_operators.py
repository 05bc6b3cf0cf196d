"""ONNX Runtime's own operators, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_compare import check_node

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, dtype=np.float32)


def steps(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.03, shape).astype(np.float32)


def quantized(*shape):
    return [steps(*shape), np.float32(0.03125), np.uint8(120)]


TOKENS = normal(2, 5, 16)
ROW = normal(16)
IMAGE = normal(2, 4, 5, 6)
PADDING = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
PACKED = [TOKENS, normal(16, 48) / 4, normal(48)]
HEADS = {"num_heads": 4}
ROTATIONS = [np.cos(normal(12, 2)), np.sin(normal(12, 2))]
RESULT = [np.float32(0.0613), np.uint8(99)]

FUSED = [
    ("BiasGelu", [TOKENS, ROW], {}),
    ("FastGelu", [TOKENS, ROW], {}),
    ("QuickGelu", [TOKENS], {"alpha": 1.5}),
    ("SkipLayerNormalization", [TOKENS, normal(1, 5, 16), ROW, normal(16), normal(16)], {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [TOKENS, normal(2, 5, 16), ROW], {"epsilon": 0.1}),
    (
        "EmbedLayerNormalization",
        [PADDING * 6, PADDING, normal(7, 16), normal(9, 16), normal(2, 16), ROW, normal(16), PADDING],
        {"outputs": 2},
    ),
    ("FusedMatMul", [normal(3, 2, 4), normal(2, 5, 4)], {"transBatchA": 1, "transB": 1, "alpha": 0.5}),
    ("FusedGemm", [normal(3, 4), normal(4, 16), ROW], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    (
        "FusedConv",
        [IMAGE, normal(4, 4, 3, 3), normal(4), normal(2, 4, 5, 6)],
        {"pads": [1] * 4, "activation": "Clip", "activation_params": [-1.0, 2.0]},
    ),
]

ATTENTION = [
    ("Attention", PACKED, HEADS | {"unidirectional": 1, "scale": 0.3}),
    ("Attention", [*PACKED, PADDING], HEADS),
    ("Attention", [*PACKED, np.int32([5, 2])], HEADS),
    ("Attention", [*PACKED, np.int32([5, 0])], HEADS | {"mask_filter_value": -3.0}),
    ("Attention", [*PACKED, np.int32([5, 4, 1, 2])], HEADS),
    ("Attention", [*PACKED, np.tril(np.ones((2, 5, 5), np.int32)), None, normal(1, 4, 5, 5)], HEADS),
    ("Attention", [TOKENS, normal(16, 40) / 4, normal(40)], HEADS | {"qkv_hidden_sizes": [8, 8, 24]}),
    ("Attention", [*PACKED, None, normal(2, 2, 4, 3, 4)], HEADS | {"unidirectional": 1, "outputs": 2}),
    ("MultiHeadAttention", [normal(2, 3, 16), TOKENS, normal(2, 5, 8), normal(40), PADDING], HEADS),
    ("MultiHeadAttention", [normal(2, 3, 16), normal(2, 4, 5, 4), normal(2, 4, 5, 4)], HEADS),
    (
        "MultiHeadAttention",
        [
            TOKENS,
            normal(2, 5, 16),
            normal(2, 5, 16),
            None,
            None,
            None,
            normal(2, 4, 3, 4),
            normal(2, 4, 3, 4),
        ],
        HEADS | {"unidirectional": 1, "outputs": 3},
    ),
    ("RotaryEmbedding", [TOKENS, np.int64([3]), *ROTATIONS], {"interleaved": 1}),
    (
        "RotaryEmbedding",
        [normal(2, 3, 5, 8), np.int64(PADDING) * 7, *ROTATIONS],
        {"rotary_embedding_dim": 4, "num_heads": 3},
    ),
]

QUANTIZED = [
    ("QLinearAdd", [*quantized(3, 16), *quantized(16), *RESULT], {}),
    ("QLinearMul", [*quantized(3, 16), *quantized(16), *RESULT], {}),
    ("QLinearLeakyRelu", [*quantized(3, 16), *RESULT], {"alpha": 0.3}),
    ("QLinearSigmoid", [*quantized(3, 16), np.float32(1 / 256), np.uint8(0)], {}),
    ("QLinearGlobalAveragePool", [*quantized(2, 3, 3, 4), *RESULT], {"channels_last": 1}),
    ("QLinearAveragePool", [*quantized(1, 2, 5, 5), *RESULT], {"kernel_shape": [3, 3], "strides": [2, 2]}),
    ("QLinearConcat", [*RESULT, *quantized(2, 3), *quantized(2, 4)], {"axis": 1}),
    ("NhwcMaxPool", [steps(1, 5, 5, 3)], {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}),
    (
        "QGemm",
        [
            *quantized(3, 16),
            steps(5, 16, dtype=np.int8) // 2,
            scales(5),
            np.zeros(5, np.int8),
            np.int32(range(5)) * 99,
        ],
        {"transB": 1, "alpha": 0.5},
    ),
    ("DynamicQuantizeMatMul", [TOKENS, steps(16, 6), scales(6), steps(6), normal(6)], {}),
    (
        "MatMulIntegerToFloat",
        [steps(3, 16), steps(16, 6), scales(1), scales(6), steps(1), steps(6), normal(6)],
        {},
    ),
]

BLOCKS = {"K": 40, "N": 6, "block_size": 16}
WEIGHTS = [
    ("MatMulNBits", [normal(3, 40), steps(6, 3, 8), scales(18)], BLOCKS),
    ("MatMulNBits", [normal(3, 40), steps(6, 3, 8), scales(18), steps(12), None, normal(6)], BLOCKS),
    ("MatMulNBits", [normal(3, 40), steps(6, 3, 8), scales(18), normal(18) + 8], BLOCKS),
    ("MatMulNBits", [normal(3, 40), steps(6, 3, 16), scales(18), steps(18)], BLOCKS | {"bits": 8}),
    (
        "MatMulNBits",
        [normal(3, 32), steps(6, 2, 8), scales(12), None, np.int32([0, 1] * 16)],
        BLOCKS | {"K": 32},
    ),
    ("MatMulBnb4", [normal(3, 40), steps(120), scales(15)], BLOCKS | {"quant_type": 0}),
    ("MatMulBnb4", [normal(3, 40), steps(120), scales(15)], BLOCKS | {"quant_type": 1}),
    (
        "GatherBlockQuantized",
        [steps(7, 16), np.int64([[6, 0], [-2, 3]]), scales(7, 2), steps(7, 1)],
        {"block_size": 16},
    ),
]

ROUTED = [normal(6, 16), normal(6, 4)]
EXPERTS = [
    (
        "MoE",
        [*ROUTED, normal(4, 16, 16) / 4, normal(4, 16), normal(4, 16, 16) / 4],
        {"k": 2, "activation_type": "relu"},
    ),
    (
        "MoE",
        [*ROUTED, normal(4, 16, 16), None, normal(4, 16, 8), normal(4, 16)],
        {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
        | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 3.0},
    ),
    *(
        (
            "QMoE",
            [
                *ROUTED,
                steps(4, 32, 2 * bits),
                scales(4, 32) / bits,
                None,
                steps(4, 16, 2 * bits),
                scales(4, 16) / bits,
            ],
            {
                "k": 2,
                "activation_type": "swiglu",
                "swiglu_fusion": 1,
                "normalize_routing_weights": 1,
                "expert_weight_bits": bits,
            },
        )
        for bits in (4, 8)
    ),
]


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"), FUSED + ATTENTION + QUANTIZED + WEIGHTS + EXPERTS
)
@pytest.mark.parametrize("fed", [1, None], ids=["weights", "inputs"])
def test_an_operator_gives_onnxruntimes_result(castiron, op_type, operands, attributes, fed):
    check_node(castiron, f"com.microsoft.{op_type}", operands, fed=fed, **attributes)


@pytest.mark.parametrize(
    "attributes",
    [{}, {"local_window_size": 2}, {"softcap": 1.5, "scale": 0.7}, {"smooth_softmax": 1}, {"do_rotary": 1}],
)
@pytest.mark.parametrize(
    ("length", "past", "ends"), [(5, 0, [5]), (1, 6, [7, 7]), (3, 4, [7])], ids=["prompt", "token", "more"]
)
def test_grouped_query_attention_extends_its_cache(castiron, attributes, length, past, ends):
    rows = len(ends)
    fresh = [normal(rows, length, 16 * heads) for heads in (4, 2, 2)]
    cache = [normal(rows, 2, past, 16) for _ in range(2)]
    tables = [np.cos(normal(9, 8)), np.sin(normal(9, 8))] if "do_rotary" in attributes else []
    operands = [*fresh, *cache, np.int32(ends) - 1, np.int32(max(ends)), *tables]
    check_node(
        castiron,
        "com.microsoft.GroupQueryAttention",
        operands,
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
        **attributes,
    )


def test_grouped_query_attention_writes_each_row_at_its_own_length(castiron):
    cache = normal(2, 2, 8, 16)
    cache[0, :, 6:] = cache[1, :, 2:] = 0
    operands = [normal(2, 1, 128), None, None, cache, -cache, np.int32([6, 2]), np.int32(7)]
    check_node(
        castiron, "com.microsoft.GroupQueryAttention", operands, outputs=3, num_heads=4, kv_num_heads=2
    )
