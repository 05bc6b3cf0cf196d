// Fusion turns a graph into a schedule: steps in order, over numbered buffers that have no address yet. Most
// steps are regions, and a region is the work of one kernel. Nothing here knows a device: tile sizes, thread
// mappings and instructions are a Target's choice.
//
// fuse() goes through these files in turn:
//
//   analysis.h           Facts about the whole graph: each value's memory order and storage type, how often
//                        it is read, and which elementwise nodes will be the epilogue of which GEMM.
//   region_former.h      Forms kernels from the graph's outputs back to its inputs. A kernel either computes
//                        an operand itself, in registers, or loads it. Loading a value gives it a place in
//                        memory (buffer_assignment.h), and only a value with a place gets a kernel of its
//                        own.
//   loop_plan.h          Makes that choice for each operand of an elementwise or reducing kernel.
//   loop_emit.h          Writes the kernel's scalar code, as a LoopProgram.
//   state_updates.h      Finds the states that are updated in their own buffers.
//   in_place.h           Removes the copies whose source is dead afterwards.
//   merge_loops.h        Joins loops that have several results between them.
//
// spans/ then offers kernels that each do the work of several regions, for the tuner to take or leave.
//
// Reshapes, transposes, slices and broadcasts never become kernels: they only change the index at which their
// reader loads (indexing.h).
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
  /// Null unless it is constant. It is not encoded, and has the buffer's type.
  std::shared_ptr<const Weight> constant;
  /// A buffer that is copied to the start of this one, where nothing else is written.
  std::optional<int> prefix;
  /// If set, this is a longer version of that buffer, in the same memory. Only the rest needs to be written.
  std::optional<int> extends;
  /// StateLayout::pitch, for a state that is appended to.
  Dim pitch;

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
  /// Each has a buffer of its own that the block writes. In a loop's body that may be the carried value's
  /// buffer, updated in place, or one that extends it.
  std::vector<Dense> outputs;
  /// For a loop's body, whether to go on.
  Condition proceed;
};

struct ReadStep {
  int buffer = 0;
  std::vector<Dim> symbols;
};

/// Takes the place of a ReadStep whose values the host knows already.
struct AssignStep {
  std::vector<Dim> symbols, values;
};

struct IfStep {
  Condition condition;
  Block then_block, else_block;
  std::vector<Dense> results;
  std::vector<Dim> symbols;
};

/// `carried` starts as `initial`, whose buffers it may have taken over. The body reads it, and it takes the
/// body's outputs after each iteration. `symbols` are as in op::Loop.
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

struct StepWork : std::variant<Region, ReadStep, AssignStep, op::Require, IfStep, LoopStep, CustomStep> {
  using variant::variant;
  CASTIRON_DECLARE_SPECIAL_MEMBERS(StepWork);
};

struct Step {
  StepWork work;
  Sources sources;
  int device = 0;  ///< See Site.
  /// Neighbouring steps with one group other than 0 are independent, and may run at once.
  int group = 0;
  /// Whether its kernel should begin at the end of its tensors; see directions.h. Results do not depend on
  /// it.
  bool goes_backwards = false;
};

/// How a state lies in memory. Its buffer may have another type than the graph gives it.
struct StateLayout {
  /// See fb::StateUpdate.
  enum class Update : uint8_t { kNone, kInPlace, kReplaced };

  Update update = Update::kReplaced;
  /// The axis that runs append to, in place. In memory it has the extent `pitch`, which is at least `room`.
  /// That is a symbol which the context sets.
  std::optional<int> appended_axis;
  Dim room, pitch;
};

struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Dense> inputs;
  Block main;
  /// The graph's, for new loop variables.
  std::shared_ptr<SymbolTable> symbols;
  /// For the graph's states, in order. One that is not replaced has one buffer as an input and an output.
  std::vector<StateLayout> states;
};

/// The symbols that a region's work depends on.
std::vector<Dim> symbols_of(const Region& region);

/// Calls `visit` for each step, also those inside others, in order.
void for_each_step(const Block& block, const std::function<void(const Step&)>& visit);
void for_each_step_to_edit(Block& block, const std::function<void(Step&)>& visit);

/// Where a node runs, and how it computes there.
struct Site {
  /// 0 is the plan's own device. No kernel joins nodes of two devices.
  int device = 0;
  /// Of its GEMM, if that is of floats. Never kInt8.
  Precision precision = Precision::kFp32;
  /// The type in which GEMMs read activations, and in which others are stored where that is safe.
  DType activations = DType::kF32;
  /// A recurrent layer with at most this many hidden units becomes one region.
  int64_t most_recurrent_units = 0;
};

using SiteOf = std::function<Site(const Node&)>;

/// Groups the nodes into kernels. Every Conv and Composite left in the graph becomes a region of its own
/// kind, so it must be one that its target claims. Every MatMul must be float32, or claimed.
Schedule fuse(const Graph& graph, const SiteOf& site_of);

}  // namespace castiron
