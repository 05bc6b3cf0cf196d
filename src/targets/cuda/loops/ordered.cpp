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

class OrderedKernels {
 public:
  OrderedKernels(const Region& region, const TargetOptions& target) : region_(region), target_(target) {}

  Tactics operator()(const ScanRegion& work) const {
    const Dim lines = work.outer * work.inner;
    Tactics tactics{
        tactic("scan_by_block", 2, lines, kThreads,
               [&work](KernelSource& source) {
                 return fmt::format("<{}>(ARGUMENTS, {}, {})", kThreads,
                                    source.sizes({work.extent, work.inner}), combiner(work.fn));
               }),
        tactic("scan_by_thread", 2, ceil_div(lines, kThreads), kThreads, [&work](KernelSource& source) {
          return fmt::format("(ARGUMENTS, {}, {})", source.sizes({work.outer, work.extent, work.inner}),
                             combiner(work.fn));
        })};
    if (lines.opt() >= 64 * work.extent.opt() || work.extent.range().max <= 16) std::ranges::reverse(tactics);
    return tactics;
  }

  Tactics operator()(const ScatterRegion& work) const {
    const auto targets = [&work](KernelSource& source) {
      const std::string indices =
          join(work.indices, ", ", [&](int operand) { return source.operand(operand); });
      const std::string extents = source.sizes(work.extents);
      const auto [slot, code] = source.error_report(0);
      return fmt::format("(ARGUMENTS, ScatterTargets<{}>{{{{{}}}, {{{}}}, {}, {}}}, ", work.extents.size(),
                         indices, extents, slot, code);
    };
    if (work.combine) {
      return {
          tactic("scatter_combine", 2, work.outer * work.inner, 32, [&work, targets](KernelSource& source) {
            const std::string start = targets(source);
            return fmt::format("{}{}, {})", start, source.sizes({work.count, work.inner}),
                               combiner(*work.combine));
          })};
    }
    return {tactic("scatter_replace", 2, ceil_div(work.outer * work.count * work.inner, kThreads), kThreads,
                   [&work, targets](KernelSource& source) {
                     const std::string start = targets(source);
                     return start + source.sizes({work.outer, work.count, work.inner}) + ")";
                   })};
  }

  template <class Other>
  Tactics operator()(const Other&) const {
    fail_internal("the region belongs to another family");
  }

 private:
  // `call` gives what follows the function's name, in which ARGUMENTS stands for the first operands.
  Tactic tactic(const std::string& function, int operand_count, const Dim& blocks, int threads,
                const std::function<std::string(KernelSource&)>& call) const {
    return {function, [=, &region = region_, &target = target_] {
              KernelSource source(region, target);
              std::vector<std::string> operands;
              for (int i = 0; i < operand_count; ++i) operands.push_back(source.operand(i));
              const std::string body =
                  fmt::format("pdl_launch_dependents();\npdl_wait();\n{}{};\n", function, call(source));
              return source.finish({function + "_kernel",
                                    {"ordered.cuh"},
                                    "#define ARGUMENTS " + join(operands, ", "),
                                    body,
                                    blocks,
                                    threads});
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
