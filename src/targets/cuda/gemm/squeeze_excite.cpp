// Tactics for kernels/squeeze_excite.cuh.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "targets/cuda/codegen/config.h"
#include "targets/cuda/families.h"
#include "targets/cuda/gemm/epilogue_printer.h"

namespace castiron::cuda {
namespace {

constexpr int kVector = 8;

struct Partition {
  int channel_parts = 1, pixel_parts = 1, threads = 0;

  int blocks() const { return channel_parts * pixel_parts; }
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
    return std::max(own_channels_, padded_hidden_) <= partition_.threads && shared_bytes() <= device.shared_bytes;
  }

  // A block's time goes with the bytes that it moves. The constants are empirical estimates.
  double cycles(const DeviceInfo& device) const {
    constexpr double kFixedCycles = 4000;
    constexpr double kBytesPerCycle = 40;
    const double bytes = 4.0 * static_cast<double>(work_.x.shape[1].opt() * own_channels_) / partition_.pixel_parts;
    const double waves = std::ceil(static_cast<double>(work_.x.shape[0].opt() * partition_.blocks()) / device.sm_count);
    return waves * (kFixedCycles + (bytes + static_cast<double>(weight_bytes())) / kBytesPerCycle);
  }

  std::string layout() const { return std::to_string(partition_.channel_parts); }

  Kernel build(const TargetOptions& target) const {
    KernelSource source(region_, target);
    std::string definitions = KernelConfig()
                                  .type("Weight", region_.types.b)
                                  .number("kThreads", partition_.threads)
                                  .number("kChannelParts", partition_.channel_parts)
                                  .number("kPixelParts", partition_.pixel_parts)
                                  .number("kChannels", channels_)
                                  .number("kOwnChannels", own_channels_)
                                  .number("kHidden", hidden_)
                                  .number("kPaddedHidden", padded_hidden_)
                                  .text();
    const auto define = [&](std::string_view name, const LoopProgram& program, const EpilogueOptions& options) {
      definitions += fmt::format("struct {} : Parameters {{\n{}}};\n", name, print_epilogue_steps(source, program, options).text);
    };
    define("Reduce", work_.reduce.epilogue, {.gives_results = true});
    define("Expand", work_.expand.epilogue, {.gives_results = true});
    define("Scale", work_.scale, {.width = kVector, .most_element_bytes = 16});
    const std::string x = source.operand(work_.x.operand);
    const std::string pixels = source.size(work_.x.shape[1]);
    const std::string weights = source.constant(region_.packed->get(layout(), [&] { return pack(); }));
    return source.finish(
        {.entry = "squeeze_excite",
         .headers = {"scalar.cuh", "squeeze_excite.cuh"},
         .definitions = definitions,
         .body = fmt::format("SqueezeExcite<Config>::run({}, {}, {} / {}, {}, Reduce{{PARAMETERS}}, Expand{{PARAMETERS}}, "
                             "Scale{{PARAMETERS}});\n",
                             x, pixels, literal_text(scalar_tensor(work_.factor, DType::kF32)), work_.is_mean ? pixels : "1", weights),
         .blocks = work_.x.shape[0] * partition_.blocks(),
         .threads = partition_.threads,
         .shared_bytes = static_cast<int>(shared_bytes()),
         .cluster = partition_.blocks()});
  }

 private:
  int64_t weight_bytes() const {
    return 2 * own_channels_ * padded_hidden_ * static_cast<int64_t>(size_of(region_.types.b));
  }

  // Of the kernel's struct Shared.
  int64_t shared_bytes() const {
    const int64_t rows = partition_.threads / (own_channels_ / kVector);
    const int64_t floats = rows * (own_channels_ + 4) + 2 * own_channels_ + (2 + partition_.blocks()) * padded_hidden_;
    return weight_bytes() + 4 * floats + 16;
  }

  Tensor pack() const {
    Tensor packed(DType::kF32, {partition_.channel_parts, 2, own_channels_ * padded_hidden_});
    for (const bool is_second : {false, true}) {
      const View& b = is_second ? work_.expand.b : work_.reduce.b;
      const Tensor weights = converted(region_.operands[b.operand].constant->elements(), DType::kF32);
      const int64_t channel_stride = b.strides[is_second ? 3 : 2].value();
      const int64_t unit_stride = b.strides[is_second ? 2 : 3].value();
      const float* from = weights.values<float>().data() + b.offset.value();
      for (int64_t channel = 0; channel < channels_; ++channel) {
        const int64_t own = channel % own_channels_;
        float* layer = packed.values<float>().data() + (channel / own_channels_ * 2 + (is_second ? 1 : 0)) * packed.shape()[2];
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
  constexpr size_t kMostTactics = 4;
  const auto& work = std::get<SqueezeExciteRegion>(region.work);
  const int64_t channels = work.reduce.b.shape[2].value();
  if (channels % kVector != 0 || product(work.reduce.b.shape) == 0 ||
      register_type(region.operands[work.x.operand].dtype) != DType::kF32)
    return {};
  Tactics tactics;
  for (int blocks = target.generation().has_clusters ? kLargestCluster : 1; blocks >= 1; blocks /= 2) {
    int channel_parts = blocks;
    while (channel_parts > 1 && channels / channel_parts < kFewestChannels) channel_parts /= 2;
    const int64_t vectors = work.x.shape[1].opt() * channels / kVector / blocks;
    for (const int threads : {512, vectors > 4096 ? 1024 : 256}) {
      const Layers layers(region, {channel_parts, blocks / channel_parts, threads});
      if (!layers.fits(target.device)) continue;
      tactics.push_back({.name = fmt::format("squeeze_excite_c{}_t{}", blocks, threads),
                         .build = [layers, &target] { return layers.build(target); },
                         .weight_layout = layers.layout(),
                         .cost = layers.cycles(target.device)});
    }
  }
  std::ranges::stable_sort(tactics, {}, &Tactic::cost);
  tactics.resize(std::min(tactics.size(), kMostTactics));
  return tactics;
}

}  // namespace castiron::cuda
