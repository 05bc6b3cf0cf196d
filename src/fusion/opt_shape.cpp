#include "fusion/opt_shape.h"

namespace castiron {
namespace {

class OptShapeSetter {
 public:
  explicit OptShapeSetter(const OptShape& opt_shape) : opt_shape_(opt_shape) {}

  template <class... Parts>
  void all(Parts&... parts) const {
    ((*this)(parts), ...);
  }

  template <class T>
  void operator()(std::vector<T>& items) const {
    for (T& item : items) (*this)(item);
  }
  template <class T>
  void operator()(std::optional<T>& item) const {
    if (item) (*this)(*item);
  }
  void operator()(Dim& dim) const { dim = with_opt_shape(dim, opt_shape_); }
  void operator()(Operand& operand) const { all(operand.size); }
  void operator()(View& view) const { all(view.offset, view.shape, view.strides); }
  void operator()(loop::Axis& axis) const { all(axis.variable, axis.extent); }
  void operator()(loop::Instruction& instruction) const {
    for (Dim* formula : instruction.formula_fields()) all(*formula);
  }
  void operator()(LoopProgram& work) const { all(work.outer, work.inner, work.code); }
  void operator()(MatMulRegion& work) const { all(work.a, work.b, work.epilogue); }
  void operator()(ConvRegion& work) const {
    all(work.x, work.attributes.before, work.attributes.after, work.output_height, work.output_width,
        work.epilogue, work.depth);
  }
  void operator()(ConvDepth& depth) const {
    all(depth.extent, depth.x_stride, depth.output_extent, depth.before, depth.after);
  }
  void operator()(AttentionRegion& work) const {
    all(work.q, work.k, work.v, work.result, work.bias, work.spans);
  }
  void operator()(MomentsRegion& work) const { all(work.x); }
  void operator()(RecurrentState& state) const { all(state.initial); }
  void operator()(RecurrenceRegion& work) const { all(work.cell, work.states); }
  void operator()(SqueezeExciteRegion& work) const { all(work.x, work.reduce, work.expand, work.scale); }
  void operator()(ScanRegion& work) const { all(work.outer, work.extent, work.inner); }
  void operator()(TopKRegion& work) const { all(work.rows, work.extent, work.k); }
  void operator()(ScatterRegion& work) const {
    all(work.outer, work.count, work.inner, work.extents, work.undo);
  }
  void operator()(ScatterRegion::Undo& undo) const { all(undo.pitches); }
  void operator()(NmsRegion& work) const { all(work.groups, work.classes, work.count); }

 private:
  const OptShape& opt_shape_;
};

}  // namespace

Dim with_opt_shape(const Dim& dim, const OptShape& opt_shape) {
  return dim.substitute([&](Symbol symbol) {
    if (const auto found = opt_shape.find(symbol.id); found != opt_shape.end()) symbol.opt = found->second;
    if (symbol.extent) symbol.extent = with_opt_shape(*symbol.extent, opt_shape);
    return Dim(std::move(symbol));
  });
}

Region with_opt_shape(Region region, const OptShape& opt_shape) {
  if (opt_shape.empty()) return region;
  const OptShapeSetter set_opt_shape(opt_shape);
  set_opt_shape.all(region.operands, region.summed, region.chained);
  std::visit(set_opt_shape, region.work);
  return region;
}

}  // namespace castiron
