// Results go to stdout. Notes, progress and errors go to stderr.
#pragma once

#include <string>
#include <string_view>

#include "castiron/compiler.h"

namespace castiron::cli {

/// Throws if the text cannot be written.
void print_result(std::string_view text);

/// Prints one line, in place of the progress line if there is one.
void print_note(const std::string& line);

/// Redraws the progress line if stderr is a terminal, and erases it when the phase is done.
void show_progress(const Progress& progress);

}  // namespace castiron::cli
