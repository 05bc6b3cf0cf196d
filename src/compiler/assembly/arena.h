#pragma once

#include <span>
#include <vector>

#include "compiler/assembly/int_program.h"

namespace castiron {

/// A buffer that is in use from step `first` to step `last`.
struct Lifetime {
  Dim bytes;
  int first = 0;
  int last = 0;
};

struct ArenaLayout {
  std::vector<int> offsets;  ///< A register for each buffer.
  int bytes = 0;             ///< A register.
  int64_t opt_bytes = 0;
};

/// Shares slots between buffers whose lifetimes do not overlap. Which buffers share is chosen for the tuned
/// shapes; a slot is as large as its largest buffer at the shapes of each run, so the layout holds for all.
ArenaLayout lay_out_arena(std::span<const Lifetime> buffers, IntProgram& program);

}  // namespace castiron
