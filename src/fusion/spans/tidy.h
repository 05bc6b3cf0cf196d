// Removes what is left over when programs have been spliced.
#pragma once

#include "fusion/region.h"

namespace castiron {

/// Decides the range tests that it can prove, computes equal instructions once, and drops those that neither
/// a store nor the last instruction needs. The program has no check.
void tidy(LoopProgram& program);

/// Tidies all programs of a region that an offer has made, and drops the operands that nothing uses.
void tidy(Region& region);

/// Removes the only store of a program, so that its value comes last.
void drop_store(LoopProgram& program);

}  // namespace castiron
