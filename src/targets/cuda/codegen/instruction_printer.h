#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "targets/cuda/codegen/source.h"

namespace castiron::cuda {

/// Prints the instructions of a loop program for a thread that takes `width` neighbouring points of one axis.
/// An instruction that is the same for those lanes is computed once, and neighbouring elements move together.
class InstructionPrinter {
 public:
  /// `width` divides the extent of `axis`. The caller names unit(), and the variables of the other axes.
  InstructionPrinter(KernelSource& source, const LoopProgram& program, const loop::Axis& axis, int width);

  /// Which group of lanes along the axis.
  const Dim& unit() const { return unit_; }

  /// From now on inner values have this many copies, and statements refer to number `slot`.
  void keep_slots(int count) { slots_ = count; }

  /// Lets functions be approximated as if the results were stored in 16 bits.
  void allow_approximations() { rounds_to_half_ = approximates_tanh_ = true; }

  bool varies(loop::Ref ref) const { return varies_[ref]; }
  /// The value in lane `lane`, which is an expression.
  std::string value(loop::Ref ref, std::string_view lane) const;
  std::string declaration(loop::Ref ref) const;
  /// Computes anything but a Reduce. An Accumulator reads `accumulators`.
  std::string statement(loop::Ref ref);

  /// Fails the run if the instruction's value overflows FP16: as `operand` stores it, or without one, as the
  /// kernel goes on to multiply it. It is empty where that cannot happen, or is the model's own doing.
  std::string overflow_check(loop::Ref ref, std::optional<int> operand = std::nullopt,
                             std::optional<loop::Ref> guard = std::nullopt);

  /// Lets one such check only show its values to `LargestHalf* largest`. If that finds an infinity which the
  /// inputs do not explain, the caller runs deferred_report(), which is empty if there was no such check.
  void allow_deferred_check() { may_defer_check_ = true; }
  const std::string& deferred_report() const { return deferred_report_; }

  /// Makes the last instruction, a contiguous store, write to this pointer in place of its operand.
  void store_last_to(std::string pointer) { last_target_ = std::move(pointer); }

  /// The value in lane `lane`, for a Pack of four bytes or more. That saturates them itself, and with the
  /// rounding takes one instruction for two.
  std::string value_to_pack(loop::Ref ref) const;

  /// A load that needs no other instruction and is one access, as a Pack.
  struct PackedLoad {
    std::string type, expression;
    int bytes = 0;
  };
  std::optional<PackedLoad> packed_load(loop::Ref ref);
  /// Gives the load's value from such a Pack.
  std::string unpack(loop::Ref ref, const std::string& pack) const;

  /// Declares the Pack `pack`, with the lanes of a load that is_contiguous().
  std::string load_into(loop::Ref ref, const std::string& pack);
  /// If the instruction selects between a guarded load and a constant, as a padding does, that load. Its Pack
  /// then has the constant where the guard is false.
  std::optional<loop::Ref> padded_load(loop::Ref ref) const;

  /// Whether the lanes of a load or store lie side by side, aligned.
  bool is_contiguous(loop::Ref ref) const;

 private:
  Dim in_lanes(const Dim& formula) const;
  bool depends_on_lane(const Dim& formula) const;
  bool is_multiple_of_width(loop::Ref ref) const;
  std::string for_lanes(loop::Ref ref, const std::string& body) const;
  std::string lanes_of(loop::Ref ref) const;
  std::string address(const loop::Load& load, bool first_lane);
  std::string expression(loop::Ref ref);
  std::string applied(const loop::Apply& apply, DType dtype) const;

  KernelSource& source_;
  const LoopProgram& program_;
  Dim variable_, unit_, lane_;
  int width_;
  int slots_ = 0;
  bool rounds_to_half_ = true;
  bool approximates_tanh_ = false;
  bool has_steps_ = false;
  bool may_defer_check_ = false;
  std::string deferred_report_, last_target_;
  std::vector<bool> varies_;
  /// What the padded loads give where their guard is false.
  std::map<loop::Ref, Tensor> fillers_;
};

/// The widest power of two, up to `most`, that surely divides the extent.
int widest_vector(const Dim& extent, int most);

}  // namespace castiron::cuda
