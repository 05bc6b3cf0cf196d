#pragma once

#include <span>
#include <vector>

#include "compiler/assembly/int_program.h"
#include "compiler/assembly/sections.h"
#include "fusion/schedule.h"
#include "plan/plan_data.h"
#include "targets/target.h"

namespace castiron {

/// The stored form of a kernel that runs where `condition` is 1. `buffers` has the variant's number for each
/// of the kernel's buffers.
std::vector<fb::ActionUnion> to_actions(const Step& step, const Kernel& kernel, const Dim& condition,
                                        std::span<const int> buffers, IntProgram& program,
                                        Sections& sections);

std::unique_ptr<fb::WorkT> to_work(const Region& region, const Kernel& kernel, const Dim& condition,
                                   std::span<const int> buffers, IntProgram& program);

}  // namespace castiron
