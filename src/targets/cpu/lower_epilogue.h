#pragma once

#include "targets/cpu/call_builder.h"

namespace castiron::cpu {

/// Gives the micro-kernel as much of the start of an epilogue as it can do. The last two axes are the row and
/// the column, and a batch may come before them.
std::unique_ptr<format::EpilogueT> lower_epilogue(LoopProgram program, CallBuilder& call);

}  // namespace castiron::cpu
