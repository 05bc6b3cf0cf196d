#include "targets/cuda/wgmma_text.h"

#include <cuda.h>

#include <algorithm>

#include "base/error.h"
#include "targets/cuda/product.h"

namespace castiron::cuda {

bool can_map(const View& view) {
  for (int axis = 0; axis < 3; ++axis) {
    const Dim& stride = view.strides[axis];
    const bool runs_forward = stride.hint() > 0 && std::ranges::all_of(stride.terms(), [](const Term& term) {
                                return term.coefficient > 0;
                              });
    if (view.shape[axis].range().max > 1 && !runs_forward) return false;
  }
  return Product::is_aligned(view, 3);
}

std::string wgmma_function(std::string_view name, int columns, DType dtype, bool from_registers) {
  const int count = columns / 2;
  std::string registers;
  std::string constraints;
  for (int i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i > 0 ? "," : "", i);
    constraints += fmt::format("{}\"+f\"(sums[{}])", i > 0 ? "," : "", i);
  }
  const std::string left =
      from_registers ? fmt::format("{{%{},%{},%{},%{}}}", count + 2, count + 3, count + 4, count + 5)
                     : fmt::format("%{}", count + 2);
  return fmt::format(
      "static DEVICE void {0}(float (&sums)[{1}], {2}, u64 b, bool add) {{\n"
      "asm volatile(\"{{.reg .pred p; setp.ne.b32 p, %{1}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{3}k16.f32.{4}.{4} {{{5}}}, {6}, %{7}, p, 1, 1, {8};}}\"\n"
      ": {9} : \"r\"(int(add)), \"l\"(b), {10});\n}}\n",
      name, count, from_registers ? "const u32 (&a)[4]" : "u64 a", columns, type_name(dtype), registers, left,
      count + 1, from_registers ? "1" : "0, 0", constraints,
      from_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

TensorMap swizzled_map(DType dtype, const Dim& offset, const Shape& extents, const Shape& strides,
                       std::vector<int> box) {
  TensorMap map;
  map.offset = offset * 2;
  map.element_type =
      dtype == DType::kF16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  map.extents = extents;
  for (size_t axis = 1; axis < extents.size(); ++axis) {
    const Dim dense = axis == 1 ? extents[0] * 2 : map.strides.back() * extents[axis - 1];
    map.strides.push_back(extents[axis].range().max <= 1 ? dense : strides[axis] * 2);
  }
  map.box = std::move(box);
  map.element_strides.assign(extents.size(), 1);
  map.swizzle = CU_TENSOR_MAP_SWIZZLE_128B;
  return map;
}

}  // namespace castiron::cuda
