#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/instruction_printer.h"
#include "targets/cuda/families.h"
#include "targets/cuda/loops/loop_printer.h"

namespace castiron::cuda {
namespace {

int64_t opt_points(const std::vector<loop::Axis>& axes) {
  int64_t points = 1;
  for (const loop::Axis& axis : axes) points *= std::clamp<int64_t>(axis.extent.opt(), 1, 1 << 30);
  return points;
}

class ScheduleLister {
 public:
  ScheduleLister(const Region& region, const TargetOptions& target)
      : region_(region), program_(std::get<LoopProgram>(region.work)), target_(target) {}

  std::vector<LoopSchedule> list() const {
    const auto is_reduce = [](const loop::Instruction& instruction) {
      return instruction.as<loop::Reduce>() != nullptr;
    };
    return std::ranges::any_of(program_.code, is_reduce) ? reducing() : flat();
  }

 private:
  // The size of the largest activation or table that is read with a unit stride along the axis.
  int64_t read_along(const loop::Axis& axis) const {
    int64_t largest = 0;
    for (const loop::Instruction& instruction : program_.code) {
      const auto* load = instruction.as<loop::Load>();
      if (load == nullptr || (region_.operands[load->operand].constant && !load->gathered)) continue;
      const std::optional<Affine> affine = as_affine(load->offset, axis.variable);
      if (affine && std::abs(affine->stride.opt()) == 1)
        largest = std::max(largest, region_.operands[load->operand].size.opt());
    }
    return largest;
  }

  // Sixteen bytes of the narrowest float, within the registers that a long program leaves.
  int full_width(const std::vector<loop::Axis>& axes) const {
    constexpr size_t kLongProgram = 96;
    const bool has_narrow = std::ranges::any_of(
        region_.operands, [](const Operand& operand) { return size_of(operand.dtype) < 4; });
    return axes.empty() ? 1
                        : widest_vector(axes.back().extent, program_.code.size() > kLongProgram ? 2
                                                            : has_narrow                        ? 8
                                                                                                : 4);
  }

  // Sixteen lanes fill a chunk with bytes. And if they span the last axis, its indices are known while
  // compiling.
  bool suits_sixteen(const std::vector<loop::Axis>& axes) const {
    const auto is_byte_result = [](const Operand& operand) {
      return operand.written && size_of(operand.dtype) == 1;
    };
    return full_width(axes) == 8 && surely_multiple(axes.back().extent, 16) &&
           (axes.back().extent == 16 || std::ranges::any_of(region_.operands, is_byte_result));
  }

  std::vector<LoopSchedule> flat() const {
    constexpr int64_t kWorthTuning = 1 << 16;
    const int width = full_width(program_.outer);
    std::vector<LoopSchedule> schedules{{.width = width}};
    if (opt_points(program_.outer) < kWorthTuning) return schedules;
    for (int axis = 0; axis + 1 < count_of(program_.outer); ++axis) {
      if (read_along(program_.outer[axis]) <= read_along(program_.outer.back())) continue;
      const int run = widest_vector(floor_div(program_.outer.back().extent, width), 4);
      schedules.insert(schedules.begin(), {.width = width, .threads = 256, .cross_axis = axis, .run = run});
      break;
    }
    // A card starts only so many blocks a microsecond, so a large kernel wants large ones.
    const bool large = opt_points(program_.outer) / width > int64_t{1024} * target_.device.sm_count;
    schedules.insert(large ? schedules.end() - 1 : schedules.end(), {.width = width, .threads = 512});
    if (large) schedules.push_back({.width = width, .threads = 1024});
    if (width > 1) schedules.push_back({.width = width / 2, .threads = 256});
    if (suits_sixteen(program_.outer))
      schedules.insert(large ? schedules.begin() : schedules.end(), {.width = 16, .threads = 256});
    if (!schedules[0].cross_axis && has_column_loads()) {
      for (const int repeat : {2, 4}) {
        if (surely_multiple(program_.outer.end()[-2].extent, repeat))
          schedules.insert(large ? schedules.begin() : schedules.end(),
                           {.width = width, .threads = 256, .repeat = repeat});
      }
    }
    return schedules;
  }

  // Whether a short program loads a table that is the same for each row.
  bool has_column_loads() const {
    constexpr size_t kShortProgram = 32;
    if (program_.outer.size() < 2 || program_.code.size() > kShortProgram) return false;
    const std::vector<bool> by_row = dependence_on(program_, program_.outer.end()[-2].variable);
    const std::vector<bool> by_column = dependence_on(program_, program_.outer.back().variable);
    for (size_t i = 0; i < by_row.size(); ++i) {
      if (program_.code[i].as<loop::Load>() != nullptr && by_column[i] && !by_row[i]) return true;
    }
    return false;
  }

  // For few outer points with many inner ones, which blocks of their own would leave most of the card idle.
  void add_splits(LoopSchedule schedule, std::vector<LoopSchedule>& schedules) const {
    constexpr int64_t kFewestTrips = 4;
    // From this many trips of a thread on, a further launch is likely to pay.
    constexpr int64_t kManyTrips = 32;
    const int64_t rows =
        std::max<int64_t>(opt_points(program_.outer) / (schedule.along_inner ? 1 : schedule.width), 1);
    const int64_t units = opt_points(program_.inner) / (schedule.along_inner ? schedule.width : 1);
    schedule.threads = 256;
    const int64_t rows_in_block =
        schedule.along_inner ? 1 : std::min<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows)), 8);
    schedule.group = static_cast<int>(schedule.threads / rows_in_block);
    const bool leads = units / schedules[0].group >= kManyTrips;
    for (const int64_t blocks_per_sm : {2, 8}) {
      const int64_t to_fill = blocks_per_sm * target_.device.sm_count / ceil_div(rows, rows_in_block);
      const auto splits = static_cast<int>(std::min(to_fill, units / (schedule.group * kFewestTrips)));
      if (splits < 4 || splits == schedule.splits) continue;
      schedule.splits = splits;
      schedules.insert(leads ? schedules.begin() : schedules.end(), schedule);
    }
  }

  // Groups are as small as still fills the card, because sharing a row costs shuffles and barriers.
  void add_groups(LoopSchedule schedule, std::vector<LoopSchedule>& schedules) const {
    const int64_t rows = opt_points(program_.outer) / (schedule.along_inner ? 1 : schedule.width);
    const int64_t units =
        std::max<int64_t>(opt_points(program_.inner) / (schedule.along_inner ? schedule.width : 1), 1);
    const int64_t to_fill = int64_t{target_.device.sm_count} * 512 / std::max<int64_t>(rows, 1);
    const int64_t ideal = std::clamp<int64_t>(schedule.along_inner ? std::max(to_fill, units / 4) : to_fill,
                                              1, schedule.along_inner ? units : ceil_div(units, 4));
    std::vector<int> groups;
    for (int group = 1; group <= (schedule.along_inner ? 1024 : 256) && group < 2 * units; group *= 2)
      groups.push_back(group);
    std::ranges::stable_sort(groups, {}, [&](int group) {
      return std::abs(std::log2(static_cast<double>(group) / static_cast<double>(ideal)) - 0.25);
    });
    groups.resize(std::min<size_t>(groups.size(), 3));
    for (const int group : groups) {
      schedule.group = group;
      schedule.threads = schedule.along_inner ? std::max(group, rows < 2 * target_.device.sm_count ? 32 : 128)
                                              : std::clamp(8 * group, 128, 512);
      schedules.push_back(schedule);
      if (group == groups[0] && schedule.threads < 512 &&
          rows * group > int64_t{2048} * target_.device.sm_count) {
        schedules.push_back(schedule);
        schedules.back().threads = 512;
      }
    }
  }

  std::vector<LoopSchedule> reducing() const {
    const bool along_inner =
        !program_.inner.empty() &&
        (program_.outer.empty() || read_along(program_.inner.back()) >= read_along(program_.outer.back()));
    const int width = full_width(along_inner ? program_.inner : program_.outer);
    std::vector<LoopSchedule> schedules;
    if (!along_inner && suits_sixteen(program_.outer)) {
      add_groups({.width = 16}, schedules);
      schedules.resize(1);
    }
    add_groups({.along_inner = along_inner, .width = width}, schedules);
    if (width > 2) add_groups({.along_inner = along_inner, .width = width / 2}, schedules);
    add_splits({.along_inner = along_inner, .width = width}, schedules);
    return schedules;
  }

  const Region& region_;
  const LoopProgram& program_;
  const TargetOptions& target_;
};

}  // namespace

Tactics loop_tactics(const Region& region, const TargetOptions& target) {
  Tactics tactics;
  const bool reduces = !std::get<LoopProgram>(region.work).inner.empty();
  for (const LoopSchedule& schedule : ScheduleLister(region, target).list()) {
    const std::string_view kind = schedule.cross_axis    ? "transpose"
                                  : !reduces             ? "flat"
                                  : schedule.along_inner ? "rows"
                                                         : "columns";
    tactics.push_back({fmt::format("{}_v{}_g{}_t{}{}", kind, schedule.width, schedule.group, schedule.threads,
                                   schedule.repeat > 1   ? fmt::format("_r{}", schedule.repeat)
                                   : schedule.splits > 1 ? fmt::format("_split{}", schedule.splits)
                                                         : ""),
                       [&region, &target, schedule] { return print_loop(region, target, schedule); }});
  }
  return tactics;
}

}  // namespace castiron::cuda
