#pragma once

#include "fusion/schedule.h"

namespace castiron {

/// A loop is formed for one result, so a value with several readers gets a kernel of its own. This joins such
/// kernels into loops with several stores:
/// - An elementwise loop moves into the loop whose result it reads, and takes that from registers.
/// - So does a small one that has as many points as the loop before it, which saves a launch.
/// - An elementwise loop moves into the reduction that follows it and reads it, as a norm does a residual
/// sum.
/// - The loops that find a row's scale and round it to 8 bits become further passes of the reduction before
/// them.
///
/// Buffers from `first_own_buffer` on are known only to the block.
void merge_loops(Block& block, SymbolTable& symbols, int first_own_buffer);

}  // namespace castiron
