#include "targets/cuda/codegen/wgmma_text.h"

#include <cuda.h>

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {
namespace {

// Their numbers in the instruction, and their constraints.
std::pair<std::string, std::string> accumulator_operands(int count, DType dtype) {
  std::string registers;
  std::string constraints;
  for (int i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i > 0 ? "," : "", i);
    constraints +=
        fmt::format("{}\"+{}\"(accumulators[{}])", i > 0 ? "," : "", is_8_bit_integer(dtype) ? 'r' : 'f', i);
  }
  return {registers, constraints};
}

}  // namespace

bool can_map(const View& view, DType dtype, int free_axes) {
  for (int axis = 0; axis < 3; ++axis) {
    const Dim& stride = view.strides[axis];
    const bool is_broadcast = contains(view.broadcast_axes, axis);
    if (is_broadcast && axis >= free_axes) return false;
    const bool runs_forward =
        stride.opt() >= (is_broadcast ? 0 : 1) &&
        std::ranges::all_of(stride.terms(), [](const Term& term) { return term.coefficient > 0; });
    if (view.shape[axis].range().max > 1 && !runs_forward) return false;
  }
  // TMA fills in zeros behind a row's end, so only its start must be aligned.
  View starts = view;
  starts.shape[3] = 0;
  return is_aligned(starts, 3, dtype);
}

std::string wgmma_function(std::string_view name, int n, DType dtype, WgmmaOperands operands) {
  const bool from_registers = operands.a_in_registers;
  const int count = n / 2;
  const auto [registers, constraints] = accumulator_operands(count, dtype);
  const std::string a_operand =
      from_registers ? fmt::format("{{%{},%{},%{},%{}}}", count + 2, count + 3, count + 4, count + 5)
                     : fmt::format("%{}", count + 2);
  std::string types = fmt::format("k16.f32.{0}.{0}", type_name(dtype));
  // The signs of the operands, and whether they are transposed.
  std::string modes = fmt::format(", 1, 1{}, {:d}", from_registers ? "" : ", 0", operands.b_is_n_major);
  if (is_8_bit_integer(dtype)) {
    types = dtype == DType::kU8 ? "k32.s32.u8.s8" : "k32.s32.s8.s8";
    modes = "";
  } else if (dtype == DType::kF32 || dtype == DType::kF8) {
    types = dtype == DType::kF8 ? "k32.f32.e4m3.e4m3" : "k8.f32.tf32.tf32";
    modes = ", 1, 1";
  }
  return fmt::format(
      R"(static DEVICE void {name}({type} (&accumulators)[{count}], {a_parameter}, u64 b, bool add) {{
asm volatile("{{.reg .pred p; setp.ne.b32 p, %{count}, 0; "
             "wgmma.mma_async.sync.aligned.m64n{n}{types} {{{registers}}}, {a}, %{b}, p{modes};}}"
             : {outputs} : "r"(int(add)), "l"(b), {a_inputs});
}}
)",
      fmt::arg("name", name), fmt::arg("type", is_8_bit_integer(dtype) ? "i32" : "f32"),
      fmt::arg("count", count), fmt::arg("a_parameter", from_registers ? "const u32 (&a)[4]" : "u64 a"),
      fmt::arg("n", n), fmt::arg("types", types), fmt::arg("registers", registers), fmt::arg("a", a_operand),
      fmt::arg("b", count + 1), fmt::arg("modes", modes), fmt::arg("outputs", constraints),
      fmt::arg("a_inputs", from_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))"));
}

std::string sparse_wgmma_function(std::string_view name, int n, DType dtype) {
  const int count = n / 2;
  const auto [registers, constraints] = accumulator_operands(count, dtype);
  const bool is_integer = is_8_bit_integer(dtype);
  const std::string types = !is_integer           ? fmt::format("k32.f32.{0}.{0}", type_name(dtype))
                            : dtype == DType::kU8 ? "k64.s32.s8.u8"
                                                  : "k64.s32.s8.s8";
  return fmt::format(
      R"(template <int kSelector>
static DEVICE void {name}({type} (&accumulators)[{count}], u64 a, u64 b, u32 metadata, bool add) {{
asm volatile("{{.reg .pred p; setp.ne.b32 p, %{count}, 0; "
             "wgmma.mma_async.sp.sync.aligned.m64n{n}{types} {{{registers}}}, {inputs}, p{modes};}}"
             : {outputs} : "r"(int(add)), "l"(a), "l"(b), "r"(metadata), "n"(kSelector));
}}
)",
      fmt::arg("name", name), fmt::arg("type", is_integer ? "i32" : "f32"), fmt::arg("count", count),
      fmt::arg("n", n), fmt::arg("types", types), fmt::arg("registers", registers),
      fmt::arg("inputs", fmt::format("%{}, %{}, %{}, %{}", count + 1, count + 2, count + 3, count + 4)),
      fmt::arg("modes", is_integer ? "" : ", 1, 1, 0, 0"), fmt::arg("outputs", constraints));
}

TensorMap swizzled_map(DType dtype, const Dim& offset, const Shape& extents, const Shape& strides,
                       std::vector<int> box) {
  const auto bytes = static_cast<int64_t>(size_of(dtype));
  TensorMap map;
  map.offset = offset * bytes;
  // TMA rounds to TF32, where the tensor cores would truncate.
  map.element_type = dtype == DType::kF16    ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                     : dtype == DType::kBF16 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16
                     : dtype == DType::kF32  ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                             : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  map.extents = extents;
  for (size_t axis = 1; axis < extents.size(); ++axis) {
    const Dim dense = axis == 1 ? ceil_div(extents[0] * bytes, kChunkBytes) * kChunkBytes
                                : map.strides.back() * extents[axis - 1];
    map.strides.push_back(extents[axis].range().max <= 1 ? dense : strides[axis] * bytes);
  }
  map.swizzle = box[0] * bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
  map.box = std::move(box);
  map.element_strides.assign(extents.size(), 1);
  return map;
}

TensorMap unrounded(TensorMap map) {
  if (map.element_type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32)
    map.element_type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  return map;
}

std::string print_mapped_matrices(KernelSource& source, const View& view, int box_rows, int box_columns) {
  const auto step = [&](int axis) {
    return contains(view.broadcast_axes, axis) ? min(view.strides[axis], 1) : Dim(1);
  };
  const auto stored = [&](int axis) { return select(step(axis), view.shape[axis], 1); };
  // A tensor map can have neither an empty axis nor a stride of 0.
  const Shape extents{max(view.shape[3], 1), max(view.shape[2], 1), stored(1), stored(0)};
  const DType dtype = source.region().operands[view.operand].dtype;
  Shape strides(view.strides.rbegin(), view.strides.rend());
  for (Dim& stride : strides) stride = max(stride, static_cast<int64_t>(kChunkBytes / size_of(dtype)));
  const TensorMap map = swizzled_map(dtype, view.offset, extents, strides, {box_columns, box_rows, 1, 1});
  const std::string name =
      source.tensor_map(view.operand, source.region().precision == Precision::kFp32 ? unrounded(map) : map);
  return fmt::format("MappedMatrices{{{}, {}}}", name, source.sizes({step(0), step(1)}));
}

std::string as_ints(KernelSource& source, const Shape& dims) {
  std::string text;
  for (const Dim& dim : dims) text += "int(" + source.size(dim) + "), ";
  return text;
}

}  // namespace castiron::cuda
