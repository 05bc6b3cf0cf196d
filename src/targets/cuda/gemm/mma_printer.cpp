#include "targets/cuda/gemm/mma_printer.h"

#include <algorithm>

#include "base/error.h"
#include "targets/cuda/codegen/wgmma_text.h"
#include "targets/cuda/gemm/operands.h"
#include "targets/cuda/gemm/tma_loaders.h"

namespace castiron::cuda {
namespace {

TmaTile tma_tile(const Gemm& gemm, const MmaConfig& config) {
  return {.m = config.tile_m, .n = config.tile_n, .run = config.run(gemm)};
}

}  // namespace

WeightLayout mma_layout(const Gemm& gemm, const MmaConfig& config) {
  const auto has_ragged_taps = [&](const Gemm& each) {
    return each.taps() > 1 && each.channels().value() * each.element_bytes() % config.row_bytes != 0;
  };
  return {.kind = WeightLayout::Kind::kSwizzled,
          .run = config.run(gemm),
          .row_bytes = config.row_bytes,
          .joins_taps = !config.uses_tma &&
                        (has_ragged_taps(gemm) || (gemm.addend() && has_ragged_taps(*gemm.addend())))};
}

KernelConfig pipeline_config(const Gemm& gemm, const MmaConfig& config) {
  // With more rows, the tiles that share weights take long enough for the first to have fetched them.
  constexpr int64_t kMostRowsToPrefetch = 1024;
  return loader_config(gemm, config.row_bytes, false)
      .type("Element", gemm.types.a)
      .type("Accumulator", gemm.types.accumulator)
      .number("kTileM", config.tile_m)
      .number("kTileN", config.tile_n)
      .number("kWarpsM", config.warps_m)
      .number("kWarpsN", config.warps_n)
      .number("kTeams", config.teams)
      .number("kStages", config.stages)
      .number("kRun", config.run(gemm))
      .flag("kPersistent", config.persistent)
      .flag("kSplit", gemm.splits_operands() || gemm.region.has_exact_sums)
      .flag("kAAligned", gemm.a_is_aligned())
      .flag("kBAligned", gemm.b_is_aligned())
      .flag("kBIsConstant", gemm.region.operands[gemm.b.operand].constant != nullptr)
      .flag("kPrefetchesB", gemm.m.opt() <= kMostRowsToPrefetch);
}

std::string print_packed_weights(KernelSource& source, const Gemm& gemm, const WeightLayout& layout) {
  const std::string data = print_weights(source, gemm, layout);
  return fmt::format("PackedWeights{{{}, {}}}", data, source.size(packed_n(gemm)));
}

std::string print_mma_loader(KernelSource& source, const Gemm& gemm, const MmaConfig& config) {
  if (config.uses_tma) {
    const std::string a = print_a_loader(source, gemm, tma_tile(gemm, config));
    const std::string b = print_b_loader(source, gemm, tma_tile(gemm, config));
    return fmt::format(
        "const auto a = {};\nconst auto b = {};\nconst GemmSizes sizes{{{}}};\n"
        "const auto loader = tma_loader<Config>(sizes, a, b);\n",
        a, b, as_ints(source, {gemm.m, gemm.n, gemm.packs_weights() ? packed_n(gemm) : 0}));
  }
  std::string a = print_lines_of_a(source, gemm);
  if (const std::optional<Gemm> addend = gemm.addend()) {
    const int tile_k = config.row_bytes / gemm.element_bytes();
    const std::string second = print_lines_of_a(source, *addend);
    a = fmt::format("summed_operand({}, {}, {})", a, second, source.size(ceil_div(gemm.k, tile_k) * tile_k));
  }
  const std::string b = gemm.packs_weights() ? print_packed_weights(source, gemm, mma_layout(gemm, config))
                                             : print_matrices(source, gemm.b, 3, 2);
  return fmt::format(
      "const auto a = {};\nconst auto b = {};\nconst auto loader = copying_loader<Config>(a, b);\n", a, b);
}

// Loads that are issued after the main loop have the registers of its fragments too.
std::string print_mma_epilogue(KernelSource& source, const Gemm& gemm, const MmaConfig& config, int rows,
                               KernelConfig& fields) {
  constexpr int kUsableRegisters = 232;
  constexpr int kFewestEarly = 40;
  constexpr int kMostEarly = 56;
  constexpr int kMostLate = 72;
  const int spare = kUsableRegisters - main_loop_registers(gemm, config);
  const bool is_early = spare >= kFewestEarly && config.split_k == 1;
  fields.flag("kEarlyEpilogue", is_early);
  const int freed = (config.warp_m() + config.warp_n()) / 2;
  return print_epilogue(
      source, gemm,
      {.rows = rows / 8,
       .columns = config.warp_n() / 4,
       .run = config.run(gemm),
       .tile_n = config.tile_n,
       .spare_registers = is_early ? std::min(spare, kMostEarly) : std::min(spare + freed, kMostLate),
       .is_in_quads = true});
}

}  // namespace castiron::cuda
