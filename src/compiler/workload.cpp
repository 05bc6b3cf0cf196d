#include "compiler/workload.h"

#include "base/numeric.h"
#include "base/text.h"

namespace castiron {
namespace {

std::string hint_text(std::span<const Dim> shape) {
  return join(shape, "x", [](const Dim& extent) { return std::to_string(extent.hint()); });
}

Shape extents_of(std::span<const loop::Axis> axes) {
  Shape extents;
  for (const loop::Axis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

class Counter {
 public:
  explicit Counter(const Region& region) : region_(region), visits_(region.operands.size()) {}

  Workload run() {
    std::visit([&](const auto& work) { count(work); }, region_.work);
    for (int i = 0; i < count_of(visits_); ++i) {
      const Operand& operand = region_.operands[i];
      // Kernels narrow the weights that they are given.
      const bool narrowed = i == weights_ && operand.constant && operand.dtype == DType::kF32;
      const DType stored = narrowed ? matrix_dtype_of(region_.precision) : operand.dtype;
      result_.bytes = result_.bytes + min(visits_[i], operand.size) * static_cast<int64_t>(size_of(stored));
    }
    return result_;
  }

 private:
  void visit(int operand, const Dim& elements) { visits_[operand] = visits_[operand] + elements; }

  void visit(const View& view) {
    Dim elements = 1;
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (view.strides[axis] != 0) elements = elements * view.shape[axis];
    }
    visit(view.operand, elements);
  }

  // Gives the count of scalar functions.
  Dim visit(const LoopProgram& program) {
    const Dim outer = product(extents_of(program.outer));
    const Dim all = outer * product(extents_of(program.inner));
    Dim functions;
    for (const loop::Instruction& instruction : program.code) {
      const Dim& points = instruction.inner ? all : outer;
      if (const auto* load = instruction.as<loop::Load>()) visit(load->operand, points);
      if (const auto* store = instruction.as<loop::Store>()) visit(store->operand, points);
      if (instruction.as<loop::Apply>() != nullptr) functions = functions + points;
      if (instruction.as<loop::Reduce>() != nullptr) functions = functions + all;
    }
    return functions;
  }

  void count(const LoopProgram& program) {
    result_.operations = visit(program);
    result_.size = program.outer.empty() ? "1" : hint_text(extents_of(program.outer));
    if (!program.inner.empty()) result_.size += " over " + hint_text(extents_of(program.inner));
  }

  void count(const MatMulRegion& work) {
    visit(work.a);
    visit(work.b);
    visit(work.epilogue);
    weights_ = work.b.operand;
    const Shape& a = work.a.shape;
    result_.operations = 2 * product(a) * work.b.shape[3];
    const int64_t batch = (a[0] * a[1]).hint();
    result_.size = fmt::format("{}m={} n={} k={}", batch == 1 ? "" : fmt::format("{} of ", batch),
                               a[2].hint(), work.b.shape[3].hint(), a[3].hint());
  }

  void count(const ConvRegion& work) {
    const Dim pixels = work.x.shape[0] * work.output_height * work.output_width;
    const Shape& weights = work.weights.shape;
    // A strided convolution may skip pixels.
    visit(work.x.operand, min(product(work.x.shape), pixels * weights[1] * weights[2] * work.x.shape[3]));
    visit(work.weights);
    visit(work.epilogue);
    weights_ = work.weights.operand;
    result_.operations = 2 * pixels * product(weights);
    result_.size = fmt::format("{} to {}, {}x{}/{}", hint_text(work.x.shape), weights[0].hint(),
                               weights[1].hint(), weights[2].hint(), work.attributes.strides[0]);
    if (work.attributes.groups > 1) result_.size += fmt::format(", {} groups", work.attributes.groups);
  }

  void count(const AttentionRegion& work) {
    for (const View* view : {&work.q, &work.k, &work.v, &work.result}) visit(*view);
    if (work.bias) visit(*work.bias);
    result_.operations = 2 * (product(work.q.shape) + product(work.result.shape)) * work.k.shape[2];
    result_.size = fmt::format("{}, {} keys", hint_text(work.q.shape), work.k.shape[2].hint());
  }

  void count(const ScatterRegion& work) {
    const Shape updates = {work.outer, work.count, work.inner};
    visit(0, product(updates));
    visit(1, product(updates));
    for (const int operand : work.indices) visit(operand, work.count);
    result_.size = hint_text(updates);
  }

  template <class Ordered>
  void count(const Ordered& /*work*/) {
    for (int i = 0; i < count_of(visits_); ++i) visit(i, region_.operands[i].size);
    result_.operations = region_.operands[0].size;
    result_.size = std::to_string(region_.operands[0].size.hint());
  }

  const Region& region_;
  std::vector<Dim> visits_;
  int weights_ = -1;
  Workload result_;
};

}  // namespace

Workload workload_of(const Region& region) { return Counter(region).run(); }

}  // namespace castiron
