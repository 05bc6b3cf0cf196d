// Tactics for kernels/gemv.cuh.
#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/families.h"
#include "targets/cuda/gemm/epilogue_printer.h"
#include "targets/cuda/gemm/weights.h"

namespace castiron::cuda {
namespace {

constexpr int64_t kPanelColumns = BlockLayout::kPanelColumns;

// One configuration of the kernel, which explains the fields.
struct GemvConfig {
  int64_t rows = 0, panels = 1, warps = 0, stages = 0;
  bool uses_tensor_cores = false;
};

// What the kernel's loader moves for one panel.
struct PanelSizes {
  explicit PanelSizes(const Gemm& gemm) {
    constexpr int64_t kLineBytes = 128;
    constexpr int64_t kBlockStepK = 64;
    const BlockMatrix* blocks = gemm.blocks();
    const int64_t bits =
        blocks != nullptr ? blocks->layout().bits() : 8 * static_cast<int64_t>(size_of(gemm.types.b));
    const int64_t step_k = blocks != nullptr ? kBlockStepK : 8 * kLineBytes / bits;
    steps = ceil_div(gemm.b.shape[2].value(), step_k);
    step_bytes = kPanelColumns * step_k * bits / 8;
    tail_bytes = blocks != nullptr ? blocks->layout().panel_bytes() - blocks->layout().scales_offset() : 0;
    count =
        ceil_div(blocks == nullptr && gemm.packs_weights() ? packed_n(gemm) : gemm.n.value(), kPanelColumns);
  }

  int64_t count, steps, step_bytes, tail_bytes;

  // A warp's stages take its sums in the end.
  int64_t warp_bytes(const GemvConfig& config) const {
    return config.panels * std::max(config.stages * step_bytes, config.rows * kPanelColumns * 4);
  }
  int64_t shared_bytes(const GemvConfig& config) const {
    constexpr int64_t kNormBytes = kMostStreamedRows * 8;
    return config.warps * (warp_bytes(config) + kNormBytes) + config.panels * tail_bytes;
  }
};

// Three blocks fit an SM, so that those of the next kernels can be fetching while one still works.
GemvConfig configure(const Gemm& gemm, const PanelSizes& sizes, int64_t rows, bool uses_tensor_cores) {
  constexpr int64_t kMostWarps = 8;
  constexpr int64_t kMostPanels = 4;
  const int64_t budget = std::min<int64_t>(gemm.target.device.shared_bytes / 3, 64 << 10);
  const int64_t steps_at_once = uses_tensor_cores && rows == 1 ? 4 : 1;
  GemvConfig config{.rows = rows, .uses_tensor_cores = uses_tensor_cores};
  config.warps = std::clamp<int64_t>(std::bit_floor<uint64_t>(sizes.steps / steps_at_once), 2, kMostWarps);
  // More panels share their reads of A, which count for more with more rows; but every SM needs a block.
  const int64_t widest = uses_tensor_cores ? kMostPanels : rows == 1 ? 2 : 1;
  const int64_t wanted_bytes = rows > 8 ? 4 * budget : budget;
  while (config.panels < widest && 2 * config.panels * sizes.steps * sizes.step_bytes <= wanted_bytes &&
         sizes.count >= 2 * config.panels * gemm.target.device.sm_count * 3 / 4)
    config.panels *= 2;
  config.stages = std::min(std::max<int64_t>(budget / (config.warps * config.panels * sizes.step_bytes), 2),
                           round_up(ceil_div(sizes.steps, config.warps), steps_at_once));
  while (config.panels > 1 && sizes.shared_bytes(config) > gemm.target.device.shared_bytes)
    config.panels /= 2;
  return config;
}

// It bounds the registers. The small blocks of the kernel for one row need few.
int blocks_per_sm(const Gemm& gemm, const PanelSizes& sizes, const GemvConfig& config) {
  constexpr int64_t kSmallBytes = 32 << 10;
  // Without dependent launch, no block of the next kernel needs room. A long pipeline would spill with less.
  if (!gemm.target.generation().has_dependent_launch || sizes.steps > 2 * config.warps * config.stages)
    return 2;
  if (config.rows == 1 && config.uses_tensor_cores && sizes.shared_bytes(config) <= kSmallBytes) return 4;
  return config.rows <= 8 ? 3 : 2;
}

std::string print_loader(KernelSource& source, const Gemm& gemm, const WeightLayout& layout) {
  if (gemm.blocks() != nullptr) return fmt::format("block_loader({})", print_block_weights(source, gemm));
  const std::string data =
      gemm.packs_weights() ? source.constant(packed_weights(gemm, layout))
                           : source.operand(gemm.b.operand) + " + " + std::to_string(gemm.b.offset.value());
  return fmt::format("LineLoader<{}>{{{}}}", print_line_layout(gemm, layout), data);
}

std::string print_gemv_epilogue(KernelSource& source, const Gemm& gemm) {
  KernelConfig members;
  members.number("kPairing", gemm.pairing());
  if (const std::optional<RowNorm>& norm = gemm.matmul->norm) {
    describe_norm(*norm, members);
    members.function(
        fmt::format("DEVICE auto norm_rows() const {{ return {}; }}\n", source.operand(norm->x.value())));
  } else {
    members.number("kNormColumns", 0);
  }
  return fmt::format("struct Epilogue : Parameters {{\n{}{}}};\n", members.members(),
                     print_epilogue_steps(source, gemm.epilogue, {}).text);
}

Kernel build_gemv(const Gemm& gemm, const WeightLayout& layout, const GemvConfig& config) {
  const PanelSizes sizes(gemm);
  KernelSource source(gemm.region, gemm.target);
  KernelConfig fields;
  fields.type("Element", gemm.types.a)
      .number("kSizeK", gemm.b.shape[2].value())
      .number("kRows", config.rows)
      .number("kPanels", config.panels)
      .number("kWarps", config.warps)
      .number("kStages", config.stages)
      .number("kWarpBytes", sizes.warp_bytes(config))
      .flag("kUsesTensorCores", config.uses_tensor_cores);
  const std::string epilogue = print_gemv_epilogue(source, gemm);
  const std::string loader = print_loader(source, gemm, layout);
  const std::string a = source.operand(gemm.a.operand);
  const std::string offset = source.size(gemm.a.offset);
  const std::string rows = source.sizes({gemm.m, gemm.a.strides[2], gemm.b.shape[2]});
  Kernel kernel =
      source.finish({.entry = "gemv_kernel",
                     .headers = {"scalar.cuh", "gemv.cuh"},
                     .definitions = fields.text() + epilogue,
                     .body = fmt::format("gemv<Config>({{{} + {}, {}}}, {}, {}, Epilogue{{PARAMETERS}});\n",
                                         a, offset, rows, loader, gemm.n.value()),
                     .blocks = ceil_div(sizes.count, config.panels),
                     .threads = static_cast<int>(32 * config.warps),
                     .shared_bytes = static_cast<int>(sizes.shared_bytes(config)),
                     .blocks_per_sm = blocks_per_sm(gemm, sizes, config)});
  if (gemm.region.precision == Precision::kTf32) kernel.precision = Precision::kFp32;
  return kernel;
}

bool can_stream(const Gemm& gemm) {
  const bool is_tied_by_column = gemm.matmul->is_tied && gemm.b_is_k_major() && gemm.b_is_aligned();
  return !is_8_bit(gemm.types.a) && !gemm.region.chained && (gemm.packs_weights() || is_tied_by_column) &&
         gemm.batches == 1 && gemm.a_is_aligned() && product(gemm.b.shape) != 0;
}

}  // namespace

std::vector<StreamingTactic> gemv_tactics(const Region& region, const std::string& weight_layout,
                                          const TargetOptions& target) {
  const auto gemm = std::make_shared<const Gemm>(region, target);
  if (!can_stream(*gemm)) return {};
  const PanelSizes sizes(*gemm);
  const WeightLayout layout = WeightLayout::named(gemm->packs_weights() ? weight_layout : "");
  const bool uses_tensor_cores = gemm->element_bytes() == 2 && gemm->can_use_tensor_cores();
  std::vector<StreamingTactic> tactics;
  for (const int64_t rows : {1, uses_tensor_cores ? 8 : 4, 16}) {
    // The kernel for one row scales whole slices.
    if (uses_tensor_cores && rows == 1 && gemm->blocks() != nullptr &&
        gemm->blocks()->layout().block % 32 != 0)
      continue;
    const GemvConfig config = configure(*gemm, sizes, rows, uses_tensor_cores);
    if (sizes.shared_bytes(config) > target.device.shared_bytes) return {};
    tactics.push_back({rows,
                       {fmt::format("gemv_{}{}x{}_w{}_s{}", uses_tensor_cores ? "mma_" : "", rows,
                                    config.panels * kPanelColumns, config.warps, config.stages),
                        [gemm, layout, config] { return build_gemv(*gemm, layout, config); }}});
  }
  return tactics;
}

}  // namespace castiron::cuda
