#include "targets/cuda/gemm/gemm.h"

#include <algorithm>

#include <map>
#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "targets/cuda/families.h"
#include "targets/cuda/gemm/tma_loaders.h"
#include "targets/cuda/gemm/weights.h"

namespace castiron::cuda {
namespace {

// The K of one pipeline stage in 16 bits. The channels of a block are padded to whole stages.
constexpr int64_t kStageChannels = 64;
// The columns among which weights.h permutes.
constexpr int64_t kPermutedColumns = 32;

using Family = std::vector<Candidate> (*)(const SharedGemm&);

// The cost model compares tactics of one style better than those of two. So the leaders of each come first,
// for the tuner to decide between them, unless they are far behind.
std::vector<Candidate> ranked(const SharedGemm& gemm, std::initializer_list<Family> families) {
  constexpr int kLeaders = 2;
  constexpr double kHeadStart = 1.5;
  std::vector<Candidate> candidates;
  for (const Family family : families) std::ranges::move(family(gemm), std::back_inserter(candidates));
  std::ranges::stable_sort(candidates, {}, &Candidate::cycles);
  std::map<std::string_view, int> seen;
  for (Candidate& candidate : candidates) {
    if (++seen[candidate.style] <= kLeaders) candidate.cycles /= kHeadStart;
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::cycles);
  return candidates;
}

}  // namespace

Gemm::Gemm(const Region& source, const TargetOptions& options)
    : Gemm(source, options, std::get_if<MatMulRegion>(&source.work), std::get_if<ConvRegion>(&source.work)) {}

Gemm::Gemm(const Region& source, const TargetOptions& options, const MatMulRegion* as_matmul,
           const ConvRegion* as_conv)
    : region(source),
      target(options),
      matmul(as_matmul),
      conv(as_conv),
      epilogue(conv != nullptr ? conv->epilogue : matmul->epilogue),
      a(conv != nullptr ? conv->x : matmul->a),
      b(conv != nullptr ? conv->weights : matmul->b),
      types(source.types),
      block(conv == nullptr || conv->attributes.groups == 1 || is_depthwise()
                ? std::nullopt
                : block_of_groups(conv->attributes.groups, b.shape[0].value(), b.shape[3].value())),
      batches(conv != nullptr ? 1 : epilogue.outer[0].extent),
      m(epilogue.outer.end()[-2].extent),
      n(epilogue.outer.back().extent * pairing()),
      k(channels() * taps()) {}

std::optional<GroupBlock> block_of_groups(int64_t groups, int64_t filters, int64_t channels) {
  constexpr int64_t kMostWaste = 4;
  const int64_t group_filters = filters / groups;
  for (int64_t count = 1; count <= groups; ++count) {
    const GroupBlock block{count * channels, count * group_filters};
    if (block.channels > kMostWaste * std::max(channels, kStageChannels)) break;
    const bool tiles = groups % count == 0 && block.filters % kPermutedColumns == 0 &&
                       block.channels % kChunkBytes == 0 && block.channels > kStageChannels / 2;
    if (tiles || count == groups) return block;
  }
  return std::nullopt;
}

bool Gemm::is_depthwise() const {
  return conv != nullptr && conv->attributes.groups > 1 && b.shape[3] == 1 &&
         b.shape[0] == conv->attributes.groups;
}

std::optional<Gemm> Gemm::addend() const {
  if (!region.summed || conv != std::get_if<ConvRegion>(&region.work)) return std::nullopt;
  return Gemm(region, target, nullptr, &*region.summed);
}

bool Gemm::can_sum() const {
  const auto is_plain = [](const Gemm& each) {
    return each.conv->attributes.groups == 1 && !each.is_volume() && !each.has_added_zeros() &&
           each.a_is_aligned();
  };
  return is_plain(*this) && is_plain(addend().value());
}

Dim Gemm::count_tiles(int tile_m, int tile_n) const {
  return batches * ceil_div(m, tile_m) * ceil_div(n, tile_n);
}

Dim Gemm::tiles_per_image(int tile_height, int tile_width) const {
  return depth().output_extent * ceil_div(conv->output_height, tile_height) *
         ceil_div(conv->output_width, tile_width);
}

bool Gemm::has_halo() const {
  constexpr int64_t kWidestFilter = 16;
  constexpr int64_t kLargestDilation = 256;
  if (conv == nullptr || !can_use_tensor_cores() || splits_operands() || region.has_exact_sums || block ||
      is_depthwise())
    return false;
  // Rows that are computed again would be missing from the sums.
  if (takes_moments() && has_added_zeros()) return false;
  return conv->attributes.strides == std::vector<int64_t>{1, 1} && taps() > depth().taps &&
         std::max(kernel_height(), b.shape[2].value()) <= kWidestFilter &&
         std::ranges::max(conv->attributes.dilations) <= kLargestDilation;
}

bool Gemm::can_chain() const {
  // With fewer rows, most SMs would idle while a few walk all the columns.
  constexpr int64_t kFewestRows = 2048;
  const auto has_blocks = [](const Operand& operand) {
    return operand.constant && operand.constant->blocks();
  };
  // In 8 bits, both results must be runs of a whole chunk.
  const bool has_runs = element_bytes() == 2 ||
                        (element_bytes() == 1 && !region.has_exact_sums && widest_run(*this) == kChunkBytes &&
                         surely_multiple(region.chained->b.shape[3], kChunkBytes));
  return has_runs && can_use_tensor_cores() && packs_weights() &&
         std::ranges::none_of(region.operands, has_blocks) && k.is_constant() && k != 0 && n != 0 && !block &&
         !is_depthwise() && !has_added_zeros() && chained_columns() > 0 && m.range().max >= kFewestRows;
}

int Gemm::chained_columns() const {
  return static_cast<int>(round_up(region.chained->b.shape[3].value(), 4 * kChunkBytes / element_bytes()));
}

int64_t Gemm::taps() const { return conv != nullptr ? b.shape[1].value() * b.shape[2].value() : 1; }

bool Gemm::has_added_zeros() const {
  if (conv == nullptr || is_8_bit_integer(types.a)) return false;
  // A block of one group has zeros only where its channels are padded, and there the next group's are loaded.
  return !conv->attributes.ignored.empty() ||
         (block && (block->channels != b.shape[3].value() || block->channels % kStageChannels != 0));
}

bool is_aligned(const View& view, int axis, DType dtype) {
  const auto chunk = static_cast<int64_t>(kChunkBytes / size_of(dtype));
  for (int other = 0; other < count_of(view.shape); ++other) {
    if (other != axis && !surely_multiple(view.strides[other], chunk)) return false;
  }
  return view.strides[axis] == 1 && surely_multiple(view.shape[axis], chunk) &&
         surely_multiple(view.offset, chunk);
}

bool can_convolve(const Graph& graph, const Node& node, int64_t channel_run) {
  constexpr int64_t kMostDepthwiseTaps = 81;
  const op::Conv& conv = *node.as<op::Conv>();
  const std::vector<int64_t> w = static_shape(graph.type(node.inputs[1]).shape).value();
  if (conv.strides.size() == 3 && (conv.groups != 1 || w[1] % channel_run != 0)) return false;
  if (element_count(w) == 0 || conv.groups == 1) return element_count(w) != 0;
  if (w[0] == conv.groups && w[1] == 1) {
    // The kernel unrolls the whole span of a window.
    const auto span = [&](int axis) { return (w[axis + 2] - 1) * conv.dilations[axis] + conv.strides[axis]; };
    return w[2] * w[3] <= kMostDepthwiseTaps && span(0) * span(1) <= 4 * kMostDepthwiseTaps;
  }
  return block_of_groups(conv.groups, w[0], w[1]).has_value();
}

std::optional<std::string> why_gemm_is_slow(const Region& region, const TargetOptions& target) {
  // Less takes no longer than a launch on any kernel.
  constexpr int64_t kLeastProducts = 1 << 26;
  const Gemm gemm(region, target);
  const bool always_streams = region.streams && gemm.m.range().max <= kMostStreamedRows;
  if (always_streams || gemm.is_depthwise() ||
      (gemm.batches * gemm.m * gemm.n * gemm.k).opt() < kLeastProducts)
    return std::nullopt;
  if (const Generation generation = target.generation(); !generation.multiplies(gemm.types.a)) {
    // Such a card has no faster way to these.
    if (generation.tensor_cores == TensorCores::kNone || gemm.splits_operands()) return std::nullopt;
    return "this card's tensor cores take only FP16 and INT8; a precision of fp16 would use them";
  }
  if (!gemm.can_use_tensor_cores())
    return "FP32 arithmetic on 16-bit weights uses no tensor cores; a precision of fp16, bf16 or tf32 would";
  if (has_tma_loaders(gemm)) return std::nullopt;
  if (!gemm.a_is_aligned() || !gemm.b_is_aligned()) {
    return fmt::format(
        "the rows of an operand are not known to be multiples of {} elements, so they load one by one",
        kChunkBytes / gemm.element_bytes());
  }
  if (!target.generation().has_wgmma) return std::nullopt;
  return gemm.conv != nullptr
             ? "its padding or stride is dynamic or too large for TMA, so it runs on mma.sync"
             : "wgmma cannot read its operands in their memory order, so it runs on mma.sync";
}

Tactics gemm_tactics(const Region& region, const TargetOptions& target) {
  const auto gemm = std::make_shared<const Gemm>(region, target);
  Tactics tactics;
  const auto add = [&](std::initializer_list<Family> families) {
    for (Candidate& candidate : ranked(gemm, families)) tactics.push_back(std::move(candidate.tactic));
  };
  // Where wgmma applies it is always the faster, so it is not mixed with the other families.
  if (region.chained) {
    add({chain_candidates});
    add({mma_chain_candidates});
  } else if (region.summed) {
    add({wgmma_candidates});
    add({mma_candidates});
  } else if (gemm->takes_moments()) {
    add({halo_candidates});
    add({mma_halo_candidates});
  } else {
    if (gemm->is_depthwise()) {
      add({depthwise_candidates});
    } else {
      add({wgmma_candidates, halo_candidates, sparse_wgmma_candidates});
      add({mma_candidates, mma_halo_candidates, sparse_mma_candidates, simt_candidates});
    }
    std::ranges::move(library_tactics(gemm), std::back_inserter(tactics));
  }
  return tactics;
}

}  // namespace castiron::cuda
