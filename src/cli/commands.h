#pragma once

#include "cli/arguments.h"

namespace castiron::cli {

ExitStatus execute(const Request& request);

/// Gives kRefused if a result is wrong.
ExitStatus verify(const Request& request);
void compare(const Request& request);
/// simplify and extract.
void rewrite(const Request& request);
void reduce(const Request& request);

/// Gives what `command` does, or prints its error and gives the status for that.
ExitStatus guarded(const std::function<ExitStatus()>& command);

}  // namespace castiron::cli
