// Candidates for kernels/gemm_wgmma.cuh.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/wgmma_text.h"
#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {
namespace {

struct Config {
  int groups = 1;
  int row_blocks = 1;
  int columns = 64;
  int stages = 4;
  int split = 1;
  bool persistent = false;
  bool ping_pong = false;
  bool pair = false;
  int row_bytes = 128;

  int rows() const { return 64 * row_blocks * (ping_pong ? 1 : groups); }
  int cluster() const { return pair ? 2 : split; }
  int accumulators() const { return row_blocks * columns / 2; }
  bool moves_registers() const { return groups == 2 && persistent && accumulators() > 64; }
  int threads() const { return 128 * groups + (moves_registers() ? 128 : 32); }
  int stage_bytes() const { return (rows() + columns) * row_bytes; }
  int shared_bytes() const {
    return 1024 + stages * stage_bytes() + (split - 1) * (8 / split) * 32 * columns + 8 * (2 * stages + 3);
  }

  std::string name() const {
    return fmt::format("wgmma_{}x{}_g{}_s{}{}{}{}", rows(), columns, groups, stages,
                       split > 1 ? fmt::format("_split{}", split) : "",
                       ping_pong    ? "_pingpong"
                       : persistent ? "_persistent"
                                    : "",
                       pair ? "_pair" : "");
  }
};

// Whether the rows of a are pixels that must be unfolded, rather than those of a plain matrix.
bool unfolds(const Gemm& gemm) {
  if (gemm.conv == nullptr) return false;
  const op::Conv& conv = gemm.conv->attributes;
  const View& x = gemm.a;
  Dim next = x.strides[2];
  for (int axis = 2; axis >= 0; --axis) {
    if (x.shape[axis] == 1) continue;
    if (next == 0) next = x.strides[axis];
    if (!(x.strides[axis] == next)) return true;
    next = next * x.shape[axis];
  }
  return gemm.block || gemm.taps() != 1 || conv.strides != std::vector<int64_t>{1, 1} ||
         conv.before != Shape{0, 0} || conv.after != Shape{0, 0};
}

int64_t upper_corner(const Gemm& gemm, int axis) {
  return gemm.conv->attributes.after[axis].value() -
         (gemm.b.shape[axis + 1].value() - 1) * gemm.conv->attributes.dilations[axis];
}

bool applies(const Gemm& gemm) {
  if (!has_wgmma(gemm.target) || !gemm.uses_tensor_cores() || !gemm.has_weights() ||
      !can_map(gemm.a, gemm.dtype) || !gemm.depth.is_constant() || gemm.depth == 0 || gemm.columns == 0) {
    return false;
  }
  if (!unfolds(gemm)) return true;
  // The limits of the TMA's im2col mode.
  const op::Conv& conv = gemm.conv->attributes;
  for (int axis = 0; axis < 2; ++axis) {
    if (!conv.before[axis].is_constant() || !conv.after[axis].is_constant() ||
        conv.before[axis].value() > 127 || conv.strides[axis] > 8 ||
        std::abs(upper_corner(gemm, axis)) > 127 ||
        (gemm.b.shape[axis + 1].value() - 1) * conv.dilations[axis] > 255) {
      return false;
    }
  }
  return true;
}

// Short rows where long ones would be half padding.
int row_bytes(const Gemm& gemm) { return gemm.channels().value() * gemm.element_bytes() <= 64 ? 64 : 128; }
int step_depth(const Gemm& gemm) { return row_bytes(gemm) / gemm.element_bytes(); }
int64_t channel_steps(const Gemm& gemm) { return ceil_div(gemm.channels().value(), step_depth(gemm)); }

TensorMap map_of_a(const Gemm& gemm, const Config& config) {
  const View& a = gemm.a;
  const DType dtype = gemm.dtype;
  if (!unfolds(gemm)) {
    const int row_axis = !(a.shape[2] == 1) ? 2 : !(a.shape[1] == 1) ? 1 : 0;
    return swizzled_map(dtype, a.offset, {a.shape[3], gemm.rows}, {1, a.strides[row_axis]},
                        {step_depth(gemm), config.rows()});
  }
  const op::Conv& conv = gemm.conv->attributes;
  TensorMap map = swizzled_map(dtype, a.offset, {a.shape.rbegin(), a.shape.rend()},
                               {a.strides.rbegin(), a.strides.rend()}, {step_depth(gemm), config.rows()});
  for (const int axis : {1, 0}) {
    map.element_strides[2 - axis] = static_cast<int>(conv.strides[axis]);
    map.lower_corner.push_back(static_cast<int>(-conv.before[axis].value()));
    map.upper_corner.push_back(static_cast<int>(upper_corner(gemm, axis)));
  }
  return map;
}

Dim count_tiles(const Gemm& gemm, const Config& config) {
  return ceil_div(gemm.rows, config.rows() * (config.pair ? 2 : 1)) * ceil_div(gemm.columns, config.columns);
}

std::string as_ints(KernelSource& source, const Shape& dims) {
  std::string text;
  for (const Dim& dim : dims) text += "int(" + source.size(dim) + "), ";
  return text;
}

Kernel build(const Gemm& gemm, const Config& config) {
  KernelSource source(gemm.region, gemm.target, true);
  const int run = std::gcd(config.columns / 4, gemm.widest_run());
  const int register_limit = config.moves_registers()     ? 232
                             : config.groups == 2         ? 168
                             : config.accumulators() > 64 ? 248
                                                          : 168;
  const EpilogueText epilogue = print_epilogue(source, gemm,
                                               {2 * config.row_blocks, config.columns / 4, run,
                                                config.columns, register_limit - config.accumulators() - 40});
  std::string window;
  if (unfolds(gemm)) {
    const op::Conv& conv = gemm.conv->attributes;
    window = as_ints(source, {gemm.conv->output_height, gemm.conv->output_width, conv.strides[0],
                              conv.strides[1], conv.before[0], conv.before[1], conv.dilations[0],
                              conv.dilations[1], gemm.b.shape[2], channel_steps(gemm)});
    if (gemm.block) window += as_ints(source, {gemm.block->filters, gemm.block->channels});
  }
  const std::string sizes =
      as_ints(source, {gemm.rows, gemm.columns, gemm.stored_columns(), gemm.taps() * channel_steps(gemm)});
  const std::string map = source.tensor_map(gemm.a.operand, map_of_a(gemm, config));
  const std::string weights =
      source.constant(gemm.weights({WeightLayout::Kind::kSwizzled, run, config.row_bytes}));

  KernelText text{"gemm_wgmma", {"scalar.cuh", "gemm_wgmma.cuh"}};
  // The operand that is walked in the outer loop is read once, so that should be the larger.
  const bool columns_first =
      gemm.rows.opt() * gemm.channels().opt() >= gemm.columns.opt() * gemm.depth.opt() / 4;
  text.definitions = fmt::format(
      "struct Config {{\nstatic constexpr int kGroups = {}, kRowBlocks = {}, kColumns = {}, kStages = {}, "
      "kSplit = {}, kRun = {}, kDepth = {}, kRowBytes = {};\n"
      "static constexpr bool kPersistent = {}, kPingPong = {}, kPair = {}, kMovesRegisters = {}, kUnfolds = "
      "{}, kGrouped = {}, kColumnsFirst = {};\n{}{}}};\n{}",
      config.groups, config.row_blocks, config.columns, config.stages, config.split, run, step_depth(gemm),
      config.row_bytes, config.persistent, config.ping_pong, config.pair, config.moves_registers(),
      unfolds(gemm), gemm.block.has_value(), columns_first || !config.persistent, epilogue.config,
      wgmma_function("multiply", config.columns, gemm.dtype), epilogue.definition);
  text.body = fmt::format("WgmmaGemm<Config>({{{}}}).run({}, {}, {{{}}}, Epilogue{{PARAMETERS}});\n", sizes,
                          map, weights, window);
  const Dim tiles = count_tiles(gemm, config);
  text.blocks =
      (config.persistent ? min(tiles, gemm.target.device.multiprocessors / config.cluster()) : tiles) *
      config.cluster();
  text.threads = config.threads();
  text.shared_bytes = config.shared_bytes();
  text.cluster = config.cluster();
  return source.finish(text);
}

// A step is bound by the tensor cores, by what L2 delivers to one multiprocessor, or by the latency of a load
// spread over the stages. Blocks that share a multiprocessor hide each other's start and epilogue.
double estimate_cycles(const Gemm& gemm, const Config& config) {
  const auto multiprocessors = static_cast<double>(gemm.target.device.multiprocessors);
  const double blocks =
      static_cast<double>(std::max<int64_t>(count_tiles(gemm, config).opt(), 1) * config.cluster());
  const double steps = std::ceil(static_cast<double>(gemm.taps() * channel_steps(gemm)) / config.split);
  const double waves = std::ceil(blocks / multiprocessors);
  const double resident = config.persistent
                              ? 1
                              : std::min({waves, std::floor(228.0 * 1024 / (config.shared_bytes() + 1024)),
                                          config.groups == 1 ? 3.0 : 1.0});
  const double bytes = (config.rows() + config.columns * (config.pair ? 0.5 : 1)) * config.row_bytes;
  const double step =
      std::max({config.rows() * std::max(config.columns, 48) * config.row_bytes / 4096.0,
                bytes / (blocks < multiprocessors ? 56 : 44), 900 / (config.stages * resident)});
  const double epilogue = 300 + config.accumulators() *
                                    (4.0 + 1.5 * static_cast<double>(gemm.epilogue.code.size())) /
                                    config.split;
  const double exchange = config.split > 1 ? 500 + 6.0 * config.columns : 0;
  const double exposed = (config.ping_pong ? 0 : epilogue) + (config.persistent ? 0 : 1200 + exchange);
  const double tile = std::max(steps * step + exposed / (resident * resident),
                               (steps * step + epilogue) / (config.ping_pong ? 2 : resident));
  const double overlaps_neighbours = config.shared_bytes() > 113 * 1024 ? 900 : 0;
  return waves * tile + epilogue + overlaps_neighbours + (config.pair ? 400 : 0);
}

// As many stages as there are steps and as fit, from a short list so that layers share their cubins.
Config with_stages(const Gemm& gemm, Config config, int64_t steps, int shared_limit) {
  config.row_bytes = row_bytes(gemm);
  Config best = config;
  best.stages = 2;
  for (const int stages : {3, 4, 5, 6, 8, 12}) {
    config.stages = stages;
    if (best.stages < steps && config.shared_bytes() <= shared_limit) best = config;
  }
  return best;
}

std::vector<Config> list_configs(const Gemm& gemm) {
  const int64_t steps = gemm.taps() * channel_steps(gemm);
  const int whole = gemm.target.device.shared_bytes;
  std::vector<Config> configs;
  for (const int limit : {whole / 2 - 1024, whole / 3 - 1024, whole}) {
    for (const int columns : {16, 32, 48, 64, 96, 128}) {
      for (int split = 1; split <= std::min<int64_t>(steps / 2, 8) || split == 1; split *= 2) {
        configs.push_back(
            with_stages(gemm, {.columns = columns, .split = split}, ceil_div(steps, split), limit));
      }
    }
    for (const int columns : {64, 128})
      configs.push_back(with_stages(gemm, {.groups = 2, .columns = columns}, steps, limit));
  }
  const auto add_persistent = [&](int row_blocks, int columns, bool ping_pong) {
    for (const bool pair : {false, true}) {
      if (pair && steps < 4) continue;
      configs.push_back(with_stages(gemm, {2, row_blocks, columns, 2, 1, true, ping_pong, pair}, 8, whole));
    }
  };
  for (const auto& [row_blocks, columns] :
       {std::pair{1, 64}, {1, 128}, {1, 192}, {1, 256}, {2, 32}, {2, 64}, {2, 96}, {2, 128}, {4, 64}})
    add_persistent(row_blocks, columns, true);
  for (const auto& [row_blocks, columns] : {std::pair{1, 96}, {1, 128}, {1, 192}, {1, 256}, {2, 128}})
    add_persistent(row_blocks, columns, false);
  return configs;
}

}  // namespace

std::vector<Candidate> wgmma_candidates(const SharedGemm& gemm) {
  std::vector<Candidate> candidates;
  if (!applies(*gemm)) return candidates;
  for (const Config& config : list_configs(*gemm)) {
    const std::string name = config.name();
    if (!gemm->fits_block(config.columns)) continue;
    if (std::ranges::any_of(candidates, [&](const Candidate& known) { return known.tactic.name == name; }))
      continue;
    candidates.push_back(
        {estimate_cycles(*gemm, config), {name, [gemm, config] { return build(*gemm, config); }}});
  }
  return candidates;
}

}  // namespace castiron::cuda
