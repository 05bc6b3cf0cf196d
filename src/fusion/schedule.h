// A graph after fusion: steps in order, over numbered buffers that have no address yet.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "fusion/region.h"

namespace castiron {

struct Buffer {
  DType dtype = DType::kF32;
  Dim size;  ///< In elements.
  std::optional<Tensor> constant;

  Dim bytes() const { return size * static_cast<int64_t>(size_of(dtype)); }
};

/// A dense row-major tensor that fills a buffer.
struct Dense {
  int buffer = 0;
  TensorType type;
};

/// A bool that the host needs: a formula, or the buffer to read it from.
using Condition = std::variant<Dim, int>;

struct Step;

struct Block {
  std::vector<Step> steps;
  /// Each has a buffer of its own that the block writes.
  std::vector<Dense> outputs;
  /// For a loop's body, whether to go on.
  Condition proceed;
};

struct ReadStep {
  int buffer = 0;
  std::vector<Dim> symbols;
};

struct IfStep {
  Condition condition;
  Block then_block, else_block;
  std::vector<Dense> results;
  std::vector<Dim> symbols;
};

/// `carried` starts as `initial`, is what the body reads, and takes the body's outputs after each round.
struct LoopStep {
  Condition condition;
  std::vector<Dense> initial, carried;
  Block body;
  std::vector<Dim> symbols;
};

struct CustomStep {
  op::Custom op;
  std::vector<Dense> inputs, outputs;
};

struct Step {
  std::variant<Region, ReadStep, op::Require, IfStep, LoopStep, CustomStep> work;
  Sources sources;
  /// Whether it runs on the CPU of a GPU plan.
  bool falls_back = false;
};

struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Dense> inputs;
  Block main;
};

/// The symbols that a region's work depends on.
std::vector<Dim> symbols_of(const Region& region);

/// Calls `visit` for each step, also those inside others, in order.
void for_each_step(const Block& block, const std::function<void(const Step&)>& visit);
void for_each_step_to_edit(Block& block, const std::function<void(Step&)>& visit);

struct FusionOptions {
  /// The precision of each node's floats, which is never kInt8. If empty, kFp32. A 16-bit one is the type in
  /// which GEMMs read activations, and in which other activations are stored.
  std::function<Precision(const Node&)> precision;
  /// The nodes that run on the CPU of a GPU plan, in float32. None if empty.
  std::function<bool(const Node&)> falls_back;

  Precision precision_of(const Node& node) const {
    return !precision || (falls_back && falls_back(node)) ? Precision::kFp32 : precision(node);
  }
};

/// Groups the nodes into kernels. Every Conv and Composite left in the graph becomes a region of its own
/// kind, so it must be one that its target claims. Every MatMul must be float32, or claimed.
Schedule fuse(const Graph& graph, const FusionOptions& options);

}  // namespace castiron
