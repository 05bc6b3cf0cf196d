#include "fusion/merge_loops.h"

#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/numeric.h"
#include "fusion/buffer_uses.h"
#include "fusion/simplify_axes.h"
#include "fusion/splice.h"

namespace castiron {
namespace {

// A kernel with at most this many points is bound by its launch.
constexpr int64_t kFewPoints = 1 << 16;

const LoopProgram* loop_of(const Step& step) {
  const auto* region = std::get_if<Region>(&step.work);
  return region != nullptr ? std::get_if<LoopProgram>(&region->work) : nullptr;
}

// A long program has no registers left for wide vectors, which only a small kernel can do without.
bool fit_one_kernel(const LoopProgram& a, const LoopProgram& b, const Dim& points) {
  constexpr size_t kMostInstructions = 64;
  constexpr size_t kMostIfSmall = 320;
  return a.code.size() + b.code.size() <=
         (points.is_constant() && points.value() <= kFewPoints ? kMostIfSmall : kMostInstructions);
}

bool touches(const Region& region, int buffer, bool written) {
  return std::ranges::any_of(region.operands, [&](const Operand& operand) {
    return operand.buffer == buffer && operand.written == written;
  });
}

// The offset of a load or a store that visits each element of a buffer of `size` once.
template <class Access>
std::optional<Dim> whole_walk(const Region& region, const loop::Instruction& instruction, const Dim& size) {
  const auto& program = std::get<LoopProgram>(region.work);
  const auto* access = instruction.as<Access>();
  const Dim points = points_of(program.outer) * (instruction.inner ? points_of(program.inner) : 1);
  if (access == nullptr || points != size || region.operands[access->operand].size != size)
    return std::nullopt;
  return access->offset;
}

// Appends `guest` to `merged`. What it loads of `merged`'s results must be stored at the same point.
bool append_reader(Region& merged, const Region& guest, const std::vector<loop::Axis>& axes,
                   const Index& point) {
  auto& program = std::get<LoopProgram>(merged.work);
  bool is_whole = true;
  Splicer(merged, program)
      .append(guest, std::get<LoopProgram>(guest.work).code, axes, point,
              [&](const loop::Instruction& instruction) -> std::optional<loop::Ref> {
                const auto* load = instruction.as<loop::Load>();
                if (load == nullptr || !touches(merged, guest.operands[load->operand].buffer, true))
                  return std::nullopt;
                for (const loop::Instruction& earlier : program.code) {
                  const auto* store = earlier.as<loop::Store>();
                  if (store != nullptr &&
                      merged.operands[store->operand].buffer == guest.operands[load->operand].buffer &&
                      store->offset == load->offset && !load->gathered && earlier.dtype == instruction.dtype)
                    return store->value;
                }
                is_whole = false;
                return std::nullopt;
              });
  return is_whole;
}

// `host`, followed at each of its points by the elementwise `guest`.
std::optional<Region> with_reader(const Region& host, const Region& guest) {
  const auto& program = std::get<LoopProgram>(host.work);
  const std::vector<loop::Axis>& axes = std::get<LoopProgram>(guest.work).outer;
  const std::optional<Dim> position = whole_walk<loop::Store>(host, program.code.back(), points_of(axes));
  if (!position || !fit_one_kernel(program, std::get<LoopProgram>(guest.work), points_of(axes)))
    return std::nullopt;
  Region merged = host;
  return append_reader(merged, guest, axes, unravel(*position, extents_of(axes)))
             ? std::optional(std::move(merged))
             : std::nullopt;
}

// The reduction `host`, which computes the result of the elementwise `guest` where it would load it.
std::optional<Region> with_producer(const Region& host, const Region& guest) {
  const auto& program = std::get<LoopProgram>(host.work);
  const auto& first = std::get<LoopProgram>(guest.work);
  const Dim size = points_of(first.outer);
  const Dim position = position_of(program.outer) * points_of(program.inner) + position_of(program.inner);
  const auto reads_in_order = [&](const loop::Instruction& instruction) {
    return whole_walk<loop::Load>(host, instruction, size) == position &&
           touches(guest, host.operands[instruction.as<loop::Load>()->operand].buffer, true);
  };
  if (std::ranges::none_of(program.code, reads_in_order) || !fit_one_kernel(program, first, size))
    return std::nullopt;
  Region merged{LoopProgram{program.outer, program.inner}};
  return append_reader(merged, guest, first.outer, unravel(position, extents_of(first.outer))) &&
                 append_reader(merged, host, {}, {})
             ? std::optional(std::move(merged))
             : std::nullopt;
}

// Whether it finds a row's largest magnitude, or rounds to 8 bits.
bool quantizes_rows(const LoopProgram& program) {
  return std::ranges::any_of(program.code, [&](const loop::Instruction& instruction) {
    const auto* reduce = instruction.as<loop::Reduce>();
    const auto* apply =
        (reduce != nullptr && reduce->fn == Fn::kMax ? program.code[reduce->value] : instruction)
            .as<loop::Apply>();
    return apply != nullptr && apply->fn == (reduce != nullptr ? Fn::kAbs : Fn::kSaturate);
  });
}

// The reduction `host`, followed by a further pass over each of its rows.
std::optional<Region> with_row_reader(const Region& host, const Region& guest) {
  // A longer row would be read again in each pass, by few threads.
  constexpr int64_t kLongestRow = 1 << 14;
  constexpr size_t kMostInstructions = 96;
  const auto& program = std::get<LoopProgram>(host.work);
  const auto& next = std::get<LoopProgram>(guest.work);
  const Dim length = points_of(program.inner);
  if (is_elementwise(program) || !quantizes_rows(next) || length.range().max > kLongestRow ||
      program.code.size() + next.code.size() > kMostInstructions ||
      points_of(program.outer) * length != points_of(next.outer) * points_of(next.inner) ||
      (!next.inner.empty() && points_of(next.inner) != length))
    return std::nullopt;
  std::vector<loop::Axis> axes = next.outer;
  axes.insert(axes.end(), next.inner.begin(), next.inner.end());
  Region merged = host;
  return append_reader(
             merged, guest, axes,
             unravel(position_of(program.outer) * length + position_of(program.inner), extents_of(axes)))
             ? std::optional(std::move(merged))
             : std::nullopt;
}

// Removes the stores to an operand, and then the operand.
void drop_result(Region& region, int operand) {
  std::vector<loop::Instruction>& code = std::get<LoopProgram>(region.work).code;
  std::vector<loop::Ref> renamed;
  for (loop::Instruction& instruction : std::exchange(code, {})) {
    renamed.push_back(count_of(code));
    auto* store = std::get_if<loop::Store>(&instruction.op);
    if (store != nullptr && store->operand == operand) continue;
    if (store != nullptr && store->operand > operand) --store->operand;
    if (auto* load = std::get_if<loop::Load>(&instruction.op); load != nullptr && load->operand > operand)
      --load->operand;
    for (loop::Ref* argument : instruction.argument_fields()) *argument = renamed[*argument];
    code.push_back(std::move(instruction));
  }
  region.operands.erase(region.operands.begin() + operand);
}

// A merged loop may have been the only reader of one of its own results.
void drop_unread_results(Block& block, const std::set<int>& places, int first_own_buffer) {
  std::unordered_map<int, int> uses;
  for_each_buffer(block, [&](int& buffer, int /*device*/) { ++uses[buffer]; });
  for (const int place : places) {
    auto& region = std::get<Region>(block.steps[place].work);
    for (int i = count_of(region.operands) - 2; i >= 0; --i) {
      const Operand& operand = region.operands[i];
      if (operand.written && operand.buffer >= first_own_buffer && uses[operand.buffer] == 1)
        drop_result(region, i);
    }
  }
}

class LoopMerger {
 public:
  explicit LoopMerger(SymbolTable& symbols) : symbols_(symbols) {}

  std::vector<Step> kept;
  /// The places among those of the loops that have gained a pass over their rows.
  std::set<int> extended;

  void add(Step step) {
    if (loop_of(step) != nullptr && merge(step)) return;
    if (const auto* region = std::get_if<Region>(&step.work)) {
      note(*region, count_of(kept));
      last_kernel_ = count_of(kept);
    } else if (!std::holds_alternative<op::Require>(step.work)) {
      // A buffer cannot be written before the stage that sizes it. A store may pass a check, since the
      // assembler runs a stage's checks before its kernels.
      first_host_ = count_of(kept) + 1;
    }
    kept.push_back(std::move(step));
  }

 private:
  using Places = std::unordered_map<int, int>;

  static int place_in(const Places& places, int buffer) {
    const auto found = places.find(buffer);
    return found != places.end() ? found->second : -1;
  }

  void note(const Region& region, int place) {
    for (const Operand& operand : region.operands) {
      last_use_[operand.buffer] = std::max(place_in(last_use_, operand.buffer), place);
      if (operand.written) last_write_[operand.buffer] = place;
    }
  }

  bool merge(const Step& step) {
    const auto& region = std::get<Region>(step.work);
    int producer = -1;
    int last_conflict = -1;
    for (const Operand& operand : region.operands) {
      int& latest = operand.written ? last_conflict : producer;
      latest = std::max(latest, place_in(operand.written ? last_use_ : last_write_, operand.buffer));
    }
    const auto try_at = [&](int place, std::optional<Region> (*join)(const Region&, const Region&)) {
      if (place < first_host_ || place <= last_conflict || loop_of(kept[place]) == nullptr ||
          kept[place].device != step.device)
        return false;
      std::optional<Region> merged = join(std::get<Region>(kept[place].work), region);
      if (!merged) return false;
      simplify_axes(std::get<LoopProgram>(merged->work), symbols_);
      note(region, place);
      kept[place].sources = merged->sources;
      kept[place].work = *std::move(merged);
      return true;
    };
    const LoopProgram& program = *loop_of(step);
    const auto try_as_pass = [&] {
      if (!try_at(producer, with_row_reader)) return false;
      extended.insert(producer);
      return true;
    };
    if (is_elementwise(program)) {
      const Dim points = points_of(program.outer);
      return try_at(producer, with_reader) || try_as_pass() ||
             (points.is_constant() && points.value() <= kFewPoints && try_at(last_kernel_, with_reader));
    }
    if (try_as_pass()) return true;
    return producer == last_kernel_ && try_at(producer, [](const Region& earlier, const Region& reduction) {
             return is_elementwise(std::get<LoopProgram>(earlier.work)) ? with_producer(reduction, earlier)
                                                                        : std::nullopt;
           });
  }

  SymbolTable& symbols_;
  // By buffer, the place among the kept steps.
  Places last_write_, last_use_;
  int first_host_ = 0;
  int last_kernel_ = -1;
};

}  // namespace

void merge_loops(Block& block, SymbolTable& symbols, int first_own_buffer) {
  LoopMerger merger(symbols);
  for (Step& step : block.steps) merger.add(std::move(step));
  block.steps = std::move(merger.kept);
  drop_unread_results(block, merger.extended, first_own_buffer);
}

}  // namespace castiron
