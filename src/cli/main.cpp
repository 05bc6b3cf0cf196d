#include <exception>
#include <new>
#include <system_error>

#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace castiron::cli {
namespace {

ExitStatus report(ExitStatus status, const std::string& message) {
  print_note("error: " + message);
  if (status == kBug)
    print_note("This is a bug in Castiron. Please report it, with the command and the model.");
  return status;
}

ExitStatus run_program(int count, const char* const* words) {
  try {
    const std::variant<Request, ExitStatus> parsed = parse_arguments(count, words);
    if (const auto* status = std::get_if<ExitStatus>(&parsed)) return *status;
    execute(std::get<Request>(parsed));
    return kDone;
  } catch (const Error& error) {
    return report(error.kind() == Error::Kind::kInternal ? kBug : kRefused, error.what());
  } catch (const std::bad_alloc&) {
    return report(kRefused, "out of memory; free some, or use smaller shapes");
  } catch (const std::system_error& error) {
    return report(kRefused, error.what());
  } catch (const std::exception& error) {
    return report(kBug, error.what());
  }
}

}  // namespace
}  // namespace castiron::cli

int main(int count, char** words) { return castiron::cli::run_program(count, words); }
