#include "cli/console.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/error.h"
#include "base/system.h"

namespace castiron::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

bool is_terminal() {
  static const bool kIsTerminal = isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb";
  return kIsTerminal;
}

/// One call to stdio for each line keeps the lines of different threads whole.
void replace_line(std::string_view text) {
  const std::string line = fmt::format("{}{}", is_terminal() ? kEraseLine : "", text);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_invalid("cannot write to standard output: {}", std::strerror(errno));
  }
}

void print_note(const std::string& line) { replace_line(line + "\n"); }

void show_progress(const Progress& progress) {
  constexpr size_t kWidth = 30;
  if (!is_terminal()) return;
  if (progress.done >= progress.total) return replace_line("");
  const std::string bar(kWidth * progress.done / progress.total, '#');
  replace_line(fmt::format("{} [{:<{}}] {}/{}", progress.phase, bar, kWidth, progress.done, progress.total));
}

}  // namespace castiron::cli
