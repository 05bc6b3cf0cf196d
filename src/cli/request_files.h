#pragma once

#include "cli/arguments.h"

namespace castiron::cli {

/// Refuses a request whose outputs cannot be written, are the same file, or would replace a file that it
/// reads. Every flag that names a file must be listed here.
void check_files(const Request& request);

}  // namespace castiron::cli
