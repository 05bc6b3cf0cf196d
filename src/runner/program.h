// castiron-run: runs and times a plan on a machine that has only the runtime library.
#pragma once

#include <span>
#include <string>

namespace castiron::runner {

/// Does what the words after the program's name say, and gives the exit status. They are UTF-8.
int execute(std::span<const std::string> words);

}  // namespace castiron::runner
