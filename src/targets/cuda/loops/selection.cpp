// Tactics for kernels/selection.cuh.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "targets/cuda/codegen/source.h"
#include "targets/cuda/families.h"

namespace castiron::cuda {
namespace {

constexpr int kThreads = 256;

KernelText launch_of(const std::string& function, const std::string& call, const Dim& blocks, int threads) {
  return {.entry = function + "_kernel",
          .headers = {"selection.cuh"},
          .body = fmt::format("pdl_launch_dependents();\npdl_wait();\n{}{};\n", function, call),
          .blocks = blocks,
          .threads = threads};
}

std::vector<std::string> all_operands(KernelSource& source) {
  std::vector<std::string> names;
  for (size_t i = 0; i < source.region().operands.size(); ++i)
    names.push_back(source.operand(static_cast<int>(i)));
  return names;
}

Kernel build_by_rows(const Region& region, const TargetOptions& target) {
  const auto& work = std::get<TopKRegion>(region.work);
  const int64_t longest = work.extent.range().max;
  KernelSource source(region, target);
  const std::string operands = join(all_operands(source), ", ");
  const std::string scratch = source.scratch(work.rows * work.extent * 2);
  return source.finish(launch_of(
      "top_k",
      fmt::format("<{}>({}, {}, {})", work.largest, operands, scratch, source.sizes({work.extent, work.k})),
      work.rows,
      longest <= 64     ? 32
      : longest <= 2048 ? kThreads
                        : 1024));
}

Kernel build_by_chunks(const Region& region, const TargetOptions& target, int chunk) {
  const auto& work = std::get<TopKRegion>(region.work);
  const DType dtype = region.operands[0].dtype;
  const Dim chunks = ceil_div(work.extent, chunk);
  const Dim kept = work.rows * chunks * min(work.k, chunk);
  const int group = chunks.opt() <= 2 ? 1 : chunks.opt() <= 16 ? 8 : 32;
  KernelSource source(region, target);
  const std::vector<std::string> operands = all_operands(source);
  const std::string values = source.scratch(kept, dtype);
  const std::string positions = source.scratch(kept);
  const std::string sorted = fmt::format("SortedChunks<{}, {}>{{{}, {}, {}}}", type_name(dtype), chunk,
                                         values, positions, source.sizes({work.extent, work.k}));
  return source.finish_all(
      {launch_of("sort_chunks", fmt::format("<{}>({}, {})", work.largest, operands[0], sorted),
                 work.rows * chunks, chunk / 2),
       launch_of("merge_chunks",
                 fmt::format("<{}, {}>({}, {}, {}, {})", work.largest, group, sorted, source.size(work.rows),
                             operands[1], operands[2]),
                 ceil_div(kept, kThreads / group), kThreads)});
}

// The matrix of overlaps grows with the square of the boxes, so beyond a size each class has only its block.
Kernel build_nms(const Region& region, const TargetOptions& target, bool may_spread) {
  constexpr int64_t kMostWords = 1024;
  constexpr int64_t kMostMatrixWords = 1 << 23;
  const auto& work = std::get<NmsRegion>(region.work);
  const Dim lines = work.groups * work.classes;
  const Dim words = min(ceil_div(work.count, 32), kMostWords + 1);
  const Dim matrix = lines * work.count * words;
  const Dim spreads = may_spread ? is_less(words, kMostWords + 1) * is_less(matrix, kMostMatrixWords) : 0;
  KernelSource source(region, target);
  const std::vector<std::string> operands = all_operands(source);
  std::vector<KernelText> launches;
  if (spreads != 1) {
    launches.push_back(launch_of(
        "nms", fmt::format("({}, {})", join(operands, ", "), source.sizes({work.classes, work.count})),
        lines * (1 - spreads), work.count.range().max <= kThreads ? kThreads : 1024));
  }
  if (spreads != 0) {
    const std::string overlaps = source.scratch(matrix * spreads, DType::kU32);
    const std::string sizes = source.sizes({lines, work.classes, work.count});
    launches.push_back(
        launch_of("find_overlaps",
                  fmt::format("({}, {}, {})", join(std::span(operands).first(4), ", "), overlaps, sizes),
                  ceil_div(lines * work.count, kThreads / 32) * spreads, kThreads));
    launches.push_back(launch_of("sweep_overlaps",
                                 fmt::format("<{}>({}, {}, {}, {})", kMostWords, operands[2], overlaps,
                                             operands[4], source.size(work.count)),
                                 lines * spreads, kThreads));
  }
  return source.finish_all(launches);
}

}  // namespace

Tactics top_k_tactics(const Region& region, const TargetOptions& target) {
  constexpr int64_t kShortRow = 256;
  const auto& work = std::get<TopKRegion>(region.work);
  Tactics tactics{{"top_k", [&] { return build_by_rows(region, target); }}};
  if (work.extent.range().max <= kShortRow) return tactics;
  // A size that depends on data is only guessed, and one block would take long over a large one.
  const bool prefers_rows = work.extent.is_constant() && work.rows.opt() >= 4 * target.device.sm_count;
  for (const int chunk : {512, 2048}) {
    tactics.insert(prefers_rows ? tactics.end() : tactics.begin(),
                   {fmt::format("top_k_chunks{}", chunk),
                    [&region, &target, chunk] { return build_by_chunks(region, target, chunk); }});
  }
  return tactics;
}

// Its time depends on the boxes, so timing would not tell the two forms apart.
Tactics nms_tactics(const Region& region, const TargetOptions& target) {
  constexpr int64_t kFewBoxes = 32;
  const bool may_spread = std::get<NmsRegion>(region.work).count.range().max > kFewBoxes;
  return {{"nms", [&region, &target, may_spread] { return build_nms(region, target, may_spread); }}};
}

}  // namespace castiron::cuda
