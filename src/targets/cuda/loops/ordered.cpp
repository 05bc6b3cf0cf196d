// Launches for kernels/ordered.cuh.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "targets/cuda/codegen/source.h"
#include "targets/cuda/families.h"

namespace castiron::cuda {
namespace {

constexpr int kThreads = 256;

std::string combiner(Fn fn) {
  return fmt::format("[](auto a, auto b) {{ return fn_{}(a, b); }}", name_of(fn));
}

KernelText ordered_text(const std::string& name, const std::string& body, const Dim& blocks,
                        int threads = kThreads) {
  return {name + "_kernel", {"ordered.cuh"}, "", "pdl_launch_dependents();\npdl_wait();\n" + body,
          blocks,           threads};
}

Kernel build_scatter(const Region& region, const TargetOptions& target) {
  const auto& work = std::get<ScatterRegion>(region.work);
  KernelSource source(region, target);
  const std::string data = source.operand(0);
  const std::string updates = source.operand(1);
  const std::string indices = join(work.indices, ", ", [&](int operand) { return source.operand(operand); });
  const std::string extents = source.sizes(work.extents);
  const std::string pitches = source.sizes(work.undo ? work.undo->pitches : work.extents);
  const auto [slot, code] = source.error_report(0);
  const std::string targets = fmt::format("ScatterTargets<{}>{{{{{}}}, {{{}}}, {{{}}}, {}, {}}}",
                                          work.extents.size(), indices, extents, pitches, slot, code);
  const std::string sizes = source.sizes({work.outer, work.count, work.inner});
  const Dim elements = work.outer * work.count * work.inner;
  const std::string replace =
      fmt::format("scatter_replace({}, {}, {}, {});\n", data, updates, targets, sizes);
  KernelText update = ordered_text("scatter_replace", replace, ceil_div(elements, kThreads));
  if (work.combine) {
    update = ordered_text("scatter_combine",
                          fmt::format("scatter_combine({}, {}, {}, {}, {});\n", data, updates, targets,
                                      source.sizes({work.count, work.inner}), combiner(*work.combine)),
                          work.outer * work.inner, 32);
  }
  if (!work.undo) return source.finish(update);

  // All rows must be saved before any is written. One block can see to that with a barrier, which for a few
  // tokens saves a launch.
  constexpr int kLargestBlock = 1024;
  const Dim is_small = work.combine ? 0 : is_less(elements, 4 * kLargestBlock + 1);
  const std::string places = source.operand(work.undo->places);
  const std::string save = fmt::format("save_rows({}, {}, {}, {}, {});\n", data, places,
                                       source.operand(work.undo->rows), targets, sizes);
  update.blocks = update.blocks * (1 - is_small);
  return source.finish_all(
      {ordered_text("scatter_saving", save + "__syncthreads();\n" + replace, is_small, kLargestBlock),
       ordered_text("save_rows", save, ceil_div(elements, kThreads) * (1 - is_small)), update});
}

class OrderedKernels {
 public:
  OrderedKernels(const Region& region, const TargetOptions& target) : region_(region), target_(target) {}

  Tactics operator()(const ScanRegion& work) const {
    const Dim lines = work.outer * work.inner;
    const auto with_combiner = [&work](KernelSource& source, const Shape& sizes) {
      return source.sizes(sizes) + ", " + combiner(work.fn);
    };
    Tactics tactics{
        tactic("scan_by_block", lines,
               [&work, with_combiner](KernelSource& source) {
                 return std::pair(fmt::format("<{}>", kThreads),
                                  with_combiner(source, {work.extent, work.inner}));
               }),
        tactic("scan_by_thread", ceil_div(lines, kThreads), [&work, with_combiner](KernelSource& source) {
          return std::pair(std::string(), with_combiner(source, {work.outer, work.extent, work.inner}));
        })};
    if (lines.opt() >= 64 * work.extent.opt() || work.extent.range().max <= 16) std::ranges::reverse(tactics);
    return tactics;
  }

  Tactics operator()(const ScatterRegion& work) const {
    return {{work.combine ? "scatter_combine" : "scatter_replace",
             [&region = region_, &target = target_] { return build_scatter(region, target); }}};
  }

  template <class Other>
  Tactics operator()(const Other&) const {
    fail_internal("the region belongs to another family");
  }

 private:
  // `call` gives the template's arguments, and those that follow the two operands.
  Tactic tactic(const std::string& function, const Dim& blocks,
                const std::function<std::pair<std::string, std::string>(KernelSource&)>& call) const {
    return {
        function, [=, &region = region_, &target = target_] {
          KernelSource source(region, target);
          const std::string x = source.operand(0);
          const std::string y = source.operand(1);
          const auto [constants, arguments] = call(source);
          return source.finish(ordered_text(
              function, fmt::format("{}{}({}, {}, {});\n", function, constants, x, y, arguments), blocks));
        }};
  }

  const Region& region_;
  const TargetOptions& target_;
};

}  // namespace

Tactics ordered_tactics(const Region& region, const TargetOptions& target) {
  return std::visit(OrderedKernels(region, target), region.work);
}

}  // namespace castiron::cuda
