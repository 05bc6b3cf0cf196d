// The command lines of other tools.
#pragma once

#include "cli/arguments.h"
#include "cli/exec/flags.h"

namespace castiron::cli {

/// Tells the two apart by how the model is named.
ExitStatus exec(const std::vector<std::string>& words);

ExitStatus run_trtexec(const std::vector<std::string>& words);
ExitStatus run_tf_trt(const std::vector<std::string>& words);

}  // namespace castiron::cli
