#include "fusion/spans/dataflow.h"

#include <algorithm>

#include "base/numeric.h"
#include "fusion/buffer_uses.h"

namespace castiron {

Dataflow::Dataflow(Schedule& schedule, Block& block) : schedule_(schedule), block_(block) {
  const BufferVisitor let_escape = [&](const int& buffer, int /*device*/) { uses_[buffer].escapes = true; };
  for (int place = 0; place < count_of(block.steps); ++place) {
    if (region(place) == nullptr) {
      for_each_buffer(block.steps[place], let_escape);
      // It may write what it names.
      for_each_buffer(block.steps[place],
                      [&](const int& buffer, int /*device*/) { uses_[buffer].writers.push_back(place); });
      continue;
    }
    for (const Operand& operand : region(place)->operands) {
      std::vector<int>& places =
          operand.written ? uses_[operand.buffer].writers : uses_[operand.buffer].readers;
      if (!contains(places, place)) places.push_back(place);
    }
  }
  for_each_result(block, let_escape);
  for (int buffer = 0; buffer < count_of(schedule.buffers); ++buffer) {
    if (const std::optional<int> shorter = schedule.buffers[buffer].extends)
      uses_[buffer].escapes = uses_[*shorter].escapes = true;
  }
}

const Region* Dataflow::region(int place) const {
  return block_.steps[place].device == 0 ? std::get_if<Region>(&block_.steps[place].work) : nullptr;
}

std::optional<int> Dataflow::writer(int buffer) const {
  const std::vector<int>& writers = uses(buffer).writers;
  return writers.size() == 1 && region(writers[0]) != nullptr ? std::optional(writers[0]) : std::nullopt;
}

std::optional<int> Dataflow::only_reader(int buffer) const {
  return !escapes(buffer) && readers(buffer).size() == 1 ? std::optional(readers(buffer)[0]) : std::nullopt;
}

std::optional<int> Dataflow::meeting_place(const std::vector<int>& places) const {
  const auto can_move = [&](int from, int to) {
    for (int other = std::min(from, to) + 1; other < std::max(from, to); ++other) {
      if (!contains(places, other) && are_dependent(block_.steps[from], block_.steps[other])) return false;
    }
    return true;
  };
  const auto found = std::ranges::find_if(places, [&](int to) {
    return std::ranges::all_of(places, [&](int from) { return can_move(from, to); });
  });
  return found != places.end() ? std::optional(*found) : std::nullopt;
}

Operand Dataflow::new_buffer(DType dtype, const Dim& size) {
  schedule_.buffers.push_back({dtype, size});
  return {.buffer = count_of(schedule_.buffers) - 1, .dtype = dtype, .size = size, .written = true};
}

Operand Dataflow::new_constant(Weight values) {
  Operand operand = new_buffer(values.dtype(), values.size());
  operand.written = false;
  operand.constant = schedule_.buffers.back().constant = std::make_shared<const Weight>(std::move(values));
  return operand;
}

loop::Axis Dataflow::new_axis(const Dim& extent) { return {schedule_.symbols->add_index(extent), extent}; }

// The assembler runs a stage's checks before its kernels, wherever they stand. Any other step may size a
// buffer.
bool are_dependent(const Step& a, const Step& b) {
  if (std::holds_alternative<op::Require>(a.work) || std::holds_alternative<op::Require>(b.work))
    return false;
  const auto* first = std::get_if<Region>(&a.work);
  const auto* second = std::get_if<Region>(&b.work);
  return first == nullptr || second == nullptr || std::ranges::any_of(first->operands, [&](const Operand& x) {
           return std::ranges::any_of(second->operands, [&](const Operand& y) {
             return x.buffer == y.buffer && (x.written || y.written);
           });
         });
}

}  // namespace castiron
