#pragma once

#include "cli/arguments.h"

namespace castiron::cli {

void execute(const Request& request);

}  // namespace castiron::cli
