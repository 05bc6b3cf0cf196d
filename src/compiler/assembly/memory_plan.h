#pragma once

#include <set>
#include <vector>

#include "compiler/assembly/arena.h"
#include "compiler/assembly/sections.h"
#include "ir/weight.h"

namespace castiron {

/// Gives the buffers of one variant their allocations. A stage is a run of steps during which no symbol
/// changes. What the inputs' shapes size lies in the arena of stage 0; what is sized at run time lies in an
/// arena of the stage that first uses it, which is reserved when that stage begins.
class MemoryPlan {
 public:
  MemoryPlan(fb::VariantT& variant, IntProgram& program, Sections& sections)
      : variant_(variant), program_(program), sections_(sections) {}

  void add_input_symbols(const Shape& shape);
  /// Whether a formula can be evaluated only after some step has run.
  bool is_late(const Dim& dim) const;

  /// Each of these makes a buffer of the variant and gives its number.
  int add_working(const Dim& bytes, fb::Place place, int stage);
  int add_weight(const Weight& weight, fb::Place place);
  /// With an allocation of its own, which the caller reserves.
  int add_separate(const Dim& bytes, fb::Place place, fb::Storage storage, int index = 0);

  int allocation_of(int buffer) const { return variant_.buffers[buffer].allocation(); }

  /// Notes that the current step uses a buffer.
  void touch(int buffer);
  void next_step() { ++position_; }
  int position() const { return position_; }
  /// Keeps what a loop that began at `start` reads from outside alive until the current step.
  void close_loop(int start);

  /// Lays the arenas out. Gives each one's stage and allocation.
  std::vector<std::pair<int, int>> finish();

 private:
  struct Working {
    Lifetime lifetime;
    fb::Place place;
    int stage;
  };

  int add_allocation(int bytes, fb::Place place, fb::Storage storage, int index);

  fb::VariantT& variant_;
  IntProgram& program_;
  Sections& sections_;
  std::set<int> input_symbols_;
  std::map<int, Working> working_;
  std::map<std::pair<int, fb::Place>, int> weights_;
  int position_ = 0;
};

}  // namespace castiron
