// Tactics for kernels/moments.cuh.
#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "targets/cuda/codegen/instruction_printer.h"
#include "targets/cuda/families.h"

namespace castiron::cuda {
namespace {

constexpr int kThreads = 256;

Kernel build(const Region& region, const TargetOptions& target, int blocks_per_sm) {
  constexpr int64_t kMostLanes = 8;
  // A thread takes at least one batch of loads, and not so many that its sums lose accuracy.
  constexpr int64_t kFewestTrips = 4;
  constexpr int64_t kMostTrips = 256;
  const auto& work = std::get<MomentsRegion>(region.work);
  const View& x = work.x;
  const Dim& images = x.shape[0];
  const Dim& pixels = x.shape[1];
  const int64_t channels = x.shape[2].value();
  int width = static_cast<int>(16 / size_of(region.operands[x.operand].dtype));
  for (const Dim& step : {x.shape[2], x.offset, x.strides[0], x.strides[1]})
    width = widest_vector(step, width);
  const int64_t lanes = std::min(channels / width, kMostLanes);
  const int64_t rows = kThreads / lanes;
  const int64_t slabs = ceil_div(channels, lanes * width);
  const Dim to_fill = floor_div(int64_t{target.device.sm_count} * blocks_per_sm, max(images, 1) * slabs);
  const Dim splits =
      max(max(min(to_fill, ceil_div(pixels, rows * kFewestTrips)), ceil_div(pixels, rows * kMostTrips)), 1);
  const int64_t members = channels / work.attributes.groups;
  const int joining_threads = splits.opt() * members <= 128 ? 32 : kThreads;

  KernelSource source(region, target, true);
  const std::string sizes =
      fmt::format("MomentSizes{{{}}}", source.sizes({images, pixels, channels, splits}));
  const std::string partials =
      "reinterpret_cast<float2*>(" + source.scratch(2 * images * splits * channels, DType::kF32) + ")";
  const std::string data = source.operand(x.operand);
  const std::string walk = source.sizes({x.offset, x.strides[0], x.strides[1]});
  const std::string members_text = source.size(members);
  const std::string result = source.operand(work.result);
  return source.finish_all(
      {{.entry = "moments",
        .headers = {"moments.cuh"},
        .body = fmt::format("partial_moments<{}, {}, {}>({}, {} + {}, {});\n", width, lanes, rows, sizes,
                            data, walk, partials),
        .blocks = images * splits * slabs,
        .threads = static_cast<int>(lanes * rows)},
       {.entry = "joined_moments",
        .headers = {"moments.cuh"},
        .body =
            fmt::format("join_moments<{}>({}, {}, {}, {}, {});\n", joining_threads, sizes, members_text,
                        literal_text(scalar_tensor(work.attributes.epsilon, DType::kF32)), partials, result),
        .blocks = images * work.attributes.groups,
        .threads = joining_threads}});
}

}  // namespace

Tactics moments_tactics(const Region& region, const TargetOptions& target) {
  Tactics tactics;
  for (const int blocks_per_sm : {4, 2, 1}) {
    tactics.push_back({fmt::format("moments_b{}", blocks_per_sm),
                       [&region, &target, blocks_per_sm] { return build(region, target, blocks_per_sm); }});
  }
  return tactics;
}

}  // namespace castiron::cuda
