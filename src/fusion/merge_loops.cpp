#include "fusion/merge_loops.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "base/numeric.h"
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

class LoopMerger {
 public:
  explicit LoopMerger(SymbolTable& symbols) : symbols_(symbols) {}

  std::vector<Step> kept;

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
    if (is_elementwise(program)) {
      const Dim points = points_of(program.outer);
      return try_at(producer, with_reader) ||
             (points.is_constant() && points.value() <= kFewPoints && try_at(last_kernel_, with_reader));
    }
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

void merge_loops(Block& block, SymbolTable& symbols) {
  LoopMerger merger(symbols);
  for (Step& step : block.steps) merger.add(std::move(step));
  block.steps = std::move(merger.kept);
}

}  // namespace castiron
