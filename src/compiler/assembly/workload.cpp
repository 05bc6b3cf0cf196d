#include "compiler/assembly/workload.h"

#include "base/numeric.h"
#include "base/text.h"

namespace castiron {
namespace {

class Counter {
 public:
  explicit Counter(const Region& region) : region_(region), visits_(region.operands.size()) {}

  Workload run() {
    std::visit([&](const auto& work) { count(work); }, region_.work);
    if (region_.summed) {
      result_.size_pattern += ", plus ";
      count(*region_.summed);
    }
    if (region_.chained) count_next(*region_.chained);
    for (int i = 0; i < count_of(visits_); ++i) {
      const Operand& operand = region_.operands[i];
      // Weights that have no buffer are packed in the GEMM's own type.
      const DType stored = operand.buffer < 0 ? region_.types.b : operand.dtype;
      result_.bytes =
          result_.bytes + (operand.buffer < 0 && region_.block_bytes > 0
                               ? region_.block_bytes
                               : min(visits_[i], operand.size) * static_cast<int64_t>(size_of(stored)));
    }
    return result_;
  }

 private:
  // Appends some text and "{}x{}x..." to the size.
  void show(std::string_view before, const Shape& extents) {
    result_.size_pattern +=
        std::string(before) + join(extents, "x", [](const Dim&) { return std::string("{}"); });
    result_.size_values.insert(result_.size_values.end(), extents.begin(), extents.end());
  }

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
    const Dim outer = points_of(program.outer);
    const Dim all = outer * points_of(program.inner);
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
    show("", program.outer.empty() ? Shape{1} : extents_of(program.outer));
    if (!program.inner.empty()) show(" over ", extents_of(program.inner));
  }

  void count(const MatMulRegion& work) {
    visit(work.a);
    visit(work.b);
    visit(work.epilogue);
    const Shape& a = work.a.shape;
    result_.operations = 2 * product(a) * work.b.shape[3];
    const bool is_batched = !(a[0] * a[1] == 1);
    if (is_batched) show("", {a[0] * a[1]});
    show(is_batched ? " of m=" : "m=", {a[2]});
    show(" n=", {work.b.shape[3]});
    show(" k=", {a[3]});
  }

  void count(const ConvRegion& work) {
    const ConvDepth depth = work.depth.value_or(ConvDepth());
    const Dim pixels = work.x.shape[0] * depth.output_extent * work.output_height * work.output_width;
    const Shape& weights = work.weights.shape;
    // A strided convolution may skip pixels.
    visit(work.x.operand,
          min(product(work.x.shape) * depth.extent, pixels * weights[1] * weights[2] * work.x.shape[3]));
    visit(work.weights);
    visit(work.epilogue);
    result_.operations = result_.operations + 2 * pixels * product(weights);
    Shape shape = work.x.shape;
    if (work.depth) shape.insert(shape.begin() + 1, depth.extent);
    show("", shape);
    result_.size_pattern += fmt::format(
        " to {}, {}{}x{}/{}", weights[0].value(), work.depth ? fmt::format("{}x", depth.taps) : "",
        weights[1].value() / depth.taps, weights[2].value(), work.attributes.strides[0]);
    if (work.attributes.groups > 1)
      result_.size_pattern += fmt::format(", {} groups", work.attributes.groups);
  }

  void count(const AttentionRegion& work) {
    for (const View* view : {&work.q, &work.k, &work.v, &work.result}) visit(*view);
    if (work.bias) visit(*work.bias);
    result_.operations = 2 * (product(work.q.shape) + product(work.result.shape)) * work.k.shape[2];
    show("", work.q.shape);
    show(", ", {work.k.shape[2]});
    result_.size_pattern += " keys";
  }

  void count(const MomentsRegion& work) {
    visit(work.x);
    result_.operations = 3 * product(work.x.shape);
    show("", work.x.shape);
    result_.size_pattern += fmt::format(", {} groups", work.attributes.groups);
  }

  void count(const RecurrenceRegion& work) {
    visit(work.weights);
    visit(work.cell);
    result_.operations = 2 * points_of(work.cell.outer) * work.weights.shape[3];
    show("", extents_of(work.cell.outer));
    result_.size_pattern += fmt::format(", {} gates", work.gates);
  }

  // A GEMM of what the kernel has computed itself.
  void count_next(const MatMulRegion& work) {
    visit(work.b);
    visit(work.epilogue);
    result_.operations = result_.operations + 2 * points_of(work.epilogue.outer) * work.b.shape[2];
    show(", then to ", {work.b.shape[3]});
  }

  void count(const SqueezeExciteRegion& work) {
    visit(work.x);
    result_.operations = product(work.x.shape) + visit(work.scale);
    show("", work.x.shape);
    count_next(work.reduce);
    count_next(work.expand);
  }

  void count(const ScatterRegion& work) {
    const Shape updates = {work.outer, work.count, work.inner};
    visit(0, product(updates));
    visit(1, product(updates));
    for (const int operand : work.indices) visit(operand, work.count);
    show("", updates);
  }

  template <class Ordered>
  void count(const Ordered& /*work*/) {
    for (int i = 0; i < count_of(visits_); ++i) visit(i, region_.operands[i].size);
    result_.operations = region_.operands[0].size;
    show("", {region_.operands[0].size});
  }

  const Region& region_;
  std::vector<Dim> visits_;
  Workload result_;
};

}  // namespace

Workload workload_of(const Region& region) { return Counter(region).run(); }

}  // namespace castiron
