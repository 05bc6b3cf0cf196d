#include "compiler/tuning/tuning_jobs.h"

#include <algorithm>
#include <cmath>

#include "base/numeric.h"

namespace castiron {
namespace {

// Users feed round numbers, and models often need them.
int64_t round_extent(double extent, const Symbol& symbol) {
  const double step = std::max(std::exp2(std::floor(std::log2(extent)) - 1), 1.0);
  return std::clamp<int64_t>(std::llround(std::round(extent / step) * step), symbol.min, symbol.max);
}

// The symbol with the range that it is tuned over. An unbounded axis gets the sizes that people use: one that
// starts at 1 is a batch, and any other a length or a side.
Symbol tuned_range(Symbol symbol) {
  constexpr int64_t kLargestBatch = 128;
  constexpr int64_t kLengthRatio = 3;
  if (symbol.max < kUnbounded) return symbol;
  symbol.min = std::max(symbol.min, symbol.opt / kLengthRatio);
  symbol.max = symbol.opt <= 1 ? kLargestBatch : symbol.opt * kLengthRatio;
  return symbol;
}

// From the shapes tuned for to one end of the range, with the work changing about threefold each time.
std::vector<OptShape> shapes_towards(const std::vector<Dim>& symbols, int64_t Symbol::* end) {
  constexpr double kRatio = 2.8;
  constexpr double kMostSteps = 5;
  const auto growth = [&](const Symbol& symbol) {
    return std::log(static_cast<double>(std::max<int64_t>(symbol.*end, 1)) /
                    static_cast<double>(std::max<int64_t>(symbol.opt, 1)));
  };
  double total = 0;
  for (const Dim& dim : symbols) total += growth(tuned_range(*dim.symbol()));
  const int steps = static_cast<int>(std::min(std::round(std::abs(total) / std::log(kRatio)), kMostSteps));
  std::vector<OptShape> shapes(steps);
  for (int step = 1; step <= steps; ++step) {
    for (const Dim& dim : symbols) {
      const Symbol symbol = tuned_range(*dim.symbol());
      const double extent =
          static_cast<double>(std::max<int64_t>(symbol.opt, 1)) * std::exp(growth(symbol) * step / steps);
      shapes[step - 1][symbol.id] =
          step < steps ? round_extent(extent, symbol) : std::max<int64_t>(symbol.*end, 1);
    }
  }
  return shapes;
}

// A generous bound, such as a batch of a million, is no shape to make up data for.
bool is_affordable(const Schedule& schedule, const OptShape& opt_shape,
                   const std::function<bool(const Dim&)>& is_early) {
  constexpr int64_t kLargestBytes = 1 << 29;
  return std::ranges::none_of(schedule.buffers, [&](const Buffer& buffer) {
    return !buffer.constant && is_early(buffer.size) &&
           with_opt_shape(buffer.bytes(), opt_shape).opt() > kLargestBytes;
  });
}

// Leaves a region that streams only the shapes at which its other kernels run.
void keep_many_rows(TuningJob& job, bool spans_range) {
  const Dim rows = streamed_rows(*job.region);
  std::erase_if(job.shapes, [&](const OptShape& shape) {
    return with_opt_shape(rows, shape).opt() <= kMostStreamedRows;
  });
  if (!spans_range && !job.shapes.empty()) job.shapes = {job.shapes[(job.shapes.size() - 1) / 2]};
  if (job.shapes.empty() && rows.range().max > kMostStreamedRows) job.shapes = {{}};
}

}  // namespace

// Kernels can be timed until the first size that depends on data, at shapes that pass the model's checks.
std::vector<TuningJob> list_jobs(Schedule& schedule, int device, bool spans_range) {
  std::vector<Dim> symbols;
  for (const Dense& input : schedule.inputs) {
    for (const Dim& extent : input.type.shape) {
      if (!extent.is_constant() && !contains(symbols, extent)) symbols.push_back(extent);
    }
  }
  // A loop's body is timed in its first iteration.
  std::vector<Dim> known = symbols;
  for (const StateLayout& state : schedule.states) known.push_back(state.room);
  for_each_step(schedule.main, [&](const Step& step) {
    if (const auto* loop = std::get_if<LoopStep>(&step.work)) known.push_back(loop->symbols.at(0));
  });
  const auto is_early = [&](const Dim& dim) {
    return std::ranges::all_of(dim.symbols(), [&](const Dim& symbol) { return contains(known, symbol); });
  };
  std::vector<OptShape> shapes{{}};
  bool has_streams = false;
  for_each_step(schedule.main, [&](const Step& step) {
    has_streams =
        has_streams || (std::holds_alternative<Region>(step.work) && std::get<Region>(step.work).streams);
  });
  if (spans_range || has_streams) {
    const std::vector<OptShape> smaller = shapes_towards(symbols, &Symbol::min);
    shapes.insert(shapes.begin(), smaller.rbegin(), smaller.rend());
    std::ranges::copy_if(
        shapes_towards(symbols, &Symbol::max), std::back_inserter(shapes),
        [&](const OptShape& opt_shape) { return is_affordable(schedule, opt_shape, is_early); });
  }
  bool opt_shape_is_valid = true;
  std::vector<TuningJob> jobs;
  for_each_step_to_edit(schedule.main, [&](Step& step) {
    if (const auto* check = std::get_if<op::Require>(&step.work);
        check != nullptr && is_early(check->condition)) {
      opt_shape_is_valid = opt_shape_is_valid && check->condition.opt() != 0;
      std::erase_if(shapes, [&](const OptShape& opt_shape) {
        return !opt_shape.empty() && with_opt_shape(check->condition, opt_shape).opt() == 0;
      });
    }
    auto* region = std::get_if<Region>(&step.work);
    if (region == nullptr || step.device != device) return;
    const std::vector<Dim> used = symbols_of(*region);
    TuningJob& job =
        jobs.emplace_back(TuningJob{region, opt_shape_is_valid && std::ranges::all_of(used, is_early)});
    if (job.can_time && !used.empty() && (spans_range || region->streams)) job.shapes = shapes;
    if (region->streams) keep_many_rows(job, spans_range);
  });
  return jobs;
}

}  // namespace castiron
