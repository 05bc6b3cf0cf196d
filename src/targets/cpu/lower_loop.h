#pragma once

#include "targets/cpu/call_builder.h"
#include "targets/cpu/tile_choice.h"

namespace castiron::cpu {

/// Turns formulas into instructions, and conversions into steps of their own. It drops what no store or check
/// needs.
format::LoopT lower_loop(const LoopProgram& program, const TileChoice& tile, CallBuilder& call);

}  // namespace castiron::cpu
