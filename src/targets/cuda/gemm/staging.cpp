#include "targets/cuda/gemm/staging.h"

#include <algorithm>

#include "base/error.h"
#include "targets/cuda/codegen/wgmma_text.h"
#include "targets/cuda/gemm/weights.h"

namespace castiron::cuda {
namespace {

constexpr int kLineBytes = 128;
constexpr int kWarpRows = 16;

std::optional<StagedMatrix> as_matrix(const Gemm& gemm, int operand, const Dim& offset) {
  const std::vector<loop::Axis>& axes = gemm.epilogue.outer;
  if (axes.back().variable.is_constant() || axes.end()[-2].variable.is_constant()) return std::nullopt;
  const std::optional<Affine> columns = as_affine(offset, axes.back().variable);
  const std::optional<Affine> rows =
      columns && columns->stride == 1 ? as_affine(columns->base, axes.end()[-2].variable) : std::nullopt;
  const auto chunk = static_cast<int64_t>(kChunkBytes / size_of(gemm.region.operands[operand].dtype));
  if (!rows || rows->base.has_index() || rows->stride.has_index() || !surely_at_most(gemm.n, rows->stride) ||
      !surely_multiple(rows->base, chunk) || !surely_multiple(rows->stride, chunk))
    return std::nullopt;
  return StagedMatrix{operand, rows->base, rows->stride};
}

std::optional<StagedMatrix> find_residual(const Gemm& gemm, int element_bytes) {
  std::vector<const loop::Load*> loads;
  for (const loop::Instruction& instruction : gemm.epilogue.code) {
    const auto* load = instruction.as<loop::Load>();
    if (load != nullptr && (!gemm.region.operands[load->operand].constant ||
                            load->offset.depends_on(gemm.epilogue.outer.end()[-2].variable.symbol()->id)))
      loads.push_back(load);
  }
  if (loads.size() != 1 || loads[0]->guard || loads[0]->gathered ||
      std::cmp_not_equal(size_of(gemm.region.operands[loads[0]->operand].dtype), element_bytes))
    return std::nullopt;
  return as_matrix(gemm, loads[0]->operand, loads[0]->offset);
}

}  // namespace

int Staging::shared_bytes(int rows, int columns) const {
  // For the barriers, which keeps what follows aligned.
  constexpr int kPadding = 1024;
  return rows * columns * element_bytes * (residual ? 2 : 1) + (residual ? kPadding : 0);
}

std::optional<Staging> find_staging(const Gemm& gemm, int tile_n) {
  const auto* store = gemm.epilogue.code.back().as<loop::Store>();
  if (store == nullptr || store->guard || !gemm.packs_weights() || gemm.pairing() != 1 ||
      gemm.has_added_zeros())
    return std::nullopt;
  const auto bytes = static_cast<int>(size_of(gemm.region.operands[store->operand].dtype));
  const int run = run_for(gemm, tile_n);
  if (run * bytes != kChunkBytes || tile_n * bytes % kLineBytes != 0 || !surely_multiple(gemm.n, run))
    return std::nullopt;
  const std::optional<StagedMatrix> result = as_matrix(gemm, store->operand, store->offset);
  if (!result) return std::nullopt;
  return Staging{*result, find_residual(gemm, bytes), bytes};
}

std::string print_staged_maps(KernelSource& source, const Gemm& gemm, const std::optional<Staging>& staging) {
  if (!staging) return "{}";
  // TMA only moves the bits.
  const DType dtype = staging->element_bytes == 1 ? DType::kU8 : DType::kF16;
  const auto map_of = [&](const StagedMatrix& matrix) {
    return "&" + source.tensor_map(matrix.operand,
                                   swizzled_map(dtype, matrix.offset, {gemm.n, gemm.m}, {1, matrix.pitch},
                                                {kLineBytes / staging->element_bytes, kWarpRows}));
  };
  const std::string result = map_of(staging->result);
  return fmt::format("{{{}, {}}}", result, staging->residual ? map_of(*staging->residual) : "nullptr");
}

}  // namespace castiron::cuda
