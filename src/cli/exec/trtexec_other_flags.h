// The flags of trtexec 8.6, 10 and 11 that change nothing in Castiron.
#pragma once

#include "cli/exec/flags.h"

namespace castiron::cli {

/// Gives a warning for a flag that cannot be honoured, and none for one that asks for what Castiron does
/// anyway. Throws for an unknown flag, and for one whose neglect would give a wrong result.
std::optional<std::string> judge_other_flag(const Flags::Flag& flag);

/// The warning for a flag, or a part of one.
std::string ignored(std::string_view what, std::string_view reason);

}  // namespace castiron::cli
