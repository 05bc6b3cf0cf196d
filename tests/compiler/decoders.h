// Networks of the kinds that run a few rows at a time.
#pragma once

#include "base/block_matrix.h"
#include "ir/graph.h"

namespace castiron::test {

/// How a model adds to its cache.
enum class CacheWrite : uint8_t { kConcat, kScatter };

constexpr int64_t kDecoderCapacity = 700;
constexpr int64_t kDecoderVocabulary = 520;

/// A small Llama, from "ids" [batch, tokens] to "logits", with "past.N" and "present.N" for N from 0 to 3.
/// With kScatter the caches have a fixed length, and "start" says where to write.
Graph decoder(CacheWrite write);

/// Seeded weights of that layout.
BlockMatrix random_blocks(const BlockLayout& layout);

/// "x" [rows, K] times the weights, which are floats with WeightFormat::kFloat, and an epilogue.
Graph few_rows_layer(const BlockLayout& layout);

/// Queries [batch, 6, queries, size] on the keys of `shared_heads`, with a mask of padding.
Graph cached_attention(int64_t shared_heads, int64_t head_size);

}  // namespace castiron::test
