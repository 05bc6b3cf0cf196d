// Tactics for kernels/squeeze_excite.cuh.
#include <algorithm>
#include <cmath>

#include <bit>
#include <map>
#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "targets/cuda/codegen/config.h"
#include "targets/cuda/families.h"
#include "targets/cuda/gemm/epilogue_printer.h"

namespace castiron::cuda {
namespace {

constexpr int kVector = 8;
// As many threads as fit an SM with 64 registers each.
constexpr int kFullSm = 1024;

struct Partition {
  int channel_parts = 1, pixel_parts = 1, threads = 0;
  bool is_one_launch = true;

  int blocks() const { return channel_parts * pixel_parts; }
  int cluster() const { return is_one_launch ? blocks() : 1; }
};

class Layers {
 public:
  Layers(const Region& region, Partition partition)
      : region_(region),
        work_(std::get<SqueezeExciteRegion>(region.work)),
        partition_(partition),
        channels_(work_.reduce.b.shape[2].value()),
        hidden_(work_.reduce.b.shape[3].value()),
        own_channels_(round_up(ceil_div(channels_, partition.channel_parts), kVector)),
        padded_hidden_(round_up(hidden_, kVector)) {}

  bool fits(const DeviceInfo& device) const {
    return std::max(own_channels_, padded_hidden_) <= partition_.threads &&
           shared_bytes() <= device.shared_bytes;
  }

  // A block's time goes with the bytes that it moves. The constants are empirical estimates.
  double cycles(const DeviceInfo& device) const {
    constexpr double kFixedCycles = 4000;
    constexpr double kBytesPerCycle = 40;
    const double bytes =
        4.0 * static_cast<double>(work_.x.shape[1].opt() * own_channels_) / partition_.pixel_parts;
    const double waves =
        std::ceil(static_cast<double>(work_.x.shape[0].opt() * partition_.blocks()) / device.sm_count);
    return kFixedCycles * (partition_.is_one_launch ? 1 : 1.5) +
           waves * (bytes + static_cast<double>(weight_bytes())) / kBytesPerCycle;
  }

  std::string layout() const { return std::to_string(partition_.channel_parts); }

  Kernel build(const TargetOptions& target) const {
    KernelSource source(region_, target);
    const Dim blocks = work_.x.shape[0] * partition_.blocks();
    // A few blocks need many loads in flight each. Many should rather share an SM.
    const bool is_alone = partition_.threads < kFullSm && 2 * blocks.opt() <= target.device.sm_count;
    std::string definitions =
        KernelConfig()
            .type("Weight", region_.types.b)
            .number("kThreads", partition_.threads)
            .number("kAhead",
                    (is_alone ? 16 : 8) / static_cast<int>(size_of(region_.operands[work_.x.operand].dtype)))
            .flag("kIsOneLaunch", partition_.is_one_launch)
            .number("kChannelParts", partition_.channel_parts)
            .number("kPixelParts", partition_.pixel_parts)
            .number("kChannels", channels_)
            .number("kOwnChannels", own_channels_)
            .number("kHidden", hidden_)
            .number("kPaddedHidden", padded_hidden_)
            .text();
    const auto define = [&](std::string_view name, const LoopProgram& program,
                            const EpilogueOptions& options) {
      definitions += fmt::format("struct {} : Parameters {{\n{}}};\n", name,
                                 print_epilogue_steps(source, program, options).text);
    };
    define("Reduce", work_.reduce.epilogue, {.gives_results = true});
    define("Expand", work_.expand.epilogue, {.gives_results = true});
    define("Scale", work_.scale, {.width = kVector, .most_element_bytes = 16});
    const std::string x = source.operand(work_.x.operand);
    const std::string pixels = source.size(work_.x.shape[1]);
    const std::string weights = source.constant(region_.packed->get(layout(), [&] { return pack(); }));
    const std::string sums =
        partition_.is_one_launch ? "nullptr" : source.scratch(blocks * channels_, DType::kF32);
    const KernelText whole{
        .entry = "squeeze_excite",
        .headers = {"scalar.cuh", "squeeze_excite.cuh"},
        .definitions = definitions,
        .body = fmt::format("SqueezeExcite<Config>::run({}, {}, {}, {} / {}, {}, Reduce{{PARAMETERS}}, "
                            "Expand{{PARAMETERS}}, Scale{{PARAMETERS}});\n",
                            x, pixels, sums, literal_text(scalar_tensor(work_.factor, DType::kF32)),
                            work_.is_mean ? pixels : "1", weights),
        .blocks = blocks,
        .threads = partition_.threads,
        .shared_bytes = static_cast<int>(shared_bytes()),
        .cluster = partition_.cluster(),
        .blocks_per_sm = is_alone ? 1 : kFullSm / partition_.threads};
    if (partition_.is_one_launch) return source.finish(whole);
    KernelText first = whole;
    first.body = fmt::format("SqueezeExcite<Config>::store_sums({}, {}, {});\n", x, pixels, sums);
    return source.finish_all({first, whole});
  }

 private:
  int64_t weight_bytes() const {
    return 2 * own_channels_ * padded_hidden_ * static_cast<int64_t>(size_of(region_.types.b));
  }

  // Of the kernel's struct Shared.
  int64_t shared_bytes() const {
    const int64_t rows = partition_.threads / (own_channels_ / kVector);
    const int64_t floats =
        rows * (own_channels_ + 4) + 2 * own_channels_ + (2 + partition_.cluster()) * padded_hidden_;
    return weight_bytes() + 4 * floats + 16;
  }

  Tensor pack() const {
    Tensor packed(DType::kF32, {partition_.channel_parts, 2, own_channels_ * padded_hidden_});
    for (const bool is_second : {false, true}) {
      const View& b = is_second ? work_.expand.b : work_.reduce.b;
      const Tensor weights = converted(region_.operands[b.operand].constant->current_elements(), DType::kF32);
      const int64_t channel_stride = b.strides[is_second ? 3 : 2].value();
      const int64_t unit_stride = b.strides[is_second ? 2 : 3].value();
      const float* from = weights.values<float>().data() + b.offset.value();
      for (int64_t channel = 0; channel < channels_; ++channel) {
        const int64_t own = channel % own_channels_;
        float* layer = packed.values<float>().data() +
                       (channel / own_channels_ * 2 + (is_second ? 1 : 0)) * packed.shape()[2];
        for (int64_t unit = 0; unit < hidden_; ++unit) {
          layer[is_second ? own * padded_hidden_ + unit : unit * own_channels_ + own] =
              from[channel * channel_stride + unit * unit_stride];
        }
      }
    }
    return converted(packed, region_.types.b);
  }

  const Region& region_;
  const SqueezeExciteRegion& work_;
  Partition partition_;
  int64_t channels_, hidden_, own_channels_, padded_hidden_;
};

}  // namespace

Tactics squeeze_excite_tactics(const Region& region, const TargetOptions& target) {
  constexpr int kLargestCluster = 8;
  // Fewer would waste the sectors of memory.
  constexpr int64_t kFewestChannels = 32;
  constexpr int64_t kPixelsPerUnit = 32;
  constexpr size_t kMostTactics = 6;
  const auto& work = std::get<SqueezeExciteRegion>(region.work);
  const int64_t channels = work.reduce.b.shape[2].value();
  if (channels % kVector != 0 || product(work.reduce.b.shape) == 0 ||
      register_type(region.operands[work.x.operand].dtype) != DType::kF32)
    return {};
  std::multimap<double, Tactic> by_cycles;
  const auto add = [&](const Partition& partition) {
    const Layers layers(region, partition);
    if (!layers.fits(target.device)) return;
    by_cycles.emplace(
        layers.cycles(target.device),
        Tactic{.name = fmt::format("squeeze_excite_{}{}_t{}", partition.is_one_launch ? "c" : "split",
                                   partition.blocks(), partition.threads),
               .build = [layers, &target] { return layers.build(target); },
               .weight_layout = layers.layout()});
  };
  const int64_t pixels = work.x.shape[1].opt();
  const int64_t hidden = work.reduce.b.shape[3].value();
  for (int blocks = target.generation().has_clusters ? kLargestCluster : 1; blocks >= 1; blocks /= 2) {
    // Whole pixels lie best in memory, but each part of the pixels reads all the weights of its channels.
    int channel_parts = blocks;
    while (channel_parts > 1 && (channels / channel_parts < kFewestChannels ||
                                 pixels * channel_parts / blocks > kPixelsPerUnit * hidden))
      channel_parts /= 2;
    for (const int threads : {512, pixels * channels / blocks > 32768 ? kFullSm : 256})
      add({channel_parts, blocks / channel_parts, threads});
  }
  const int64_t wanted = 2 * target.device.sm_count / std::max<int64_t>(work.x.shape[0].opt(), 1);
  // Each block reads the sums of all parts.
  const auto most = static_cast<int64_t>(std::sqrt(static_cast<double>(pixels)));
  const auto parts =
      static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(std::min(wanted, most), 2, 128)));
  add({1, parts, 512, false});
  add({1, wanted > most ? parts / 2 : 2 * parts, wanted > most ? kFullSm : 256, false});
  Tactics tactics;
  for (auto& [cycles, tactic] : by_cycles) {
    if (tactics.size() < kMostTactics) tactics.push_back(std::move(tactic));
  }
  return tactics;
}

}  // namespace castiron::cuda
