#include <exception>
#include <new>
#include <system_error>

#include "base/options/spelling.h"
#include "base/options/words.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/exec/exec.h"

namespace castiron::cli {

ExitStatus guarded(const std::function<ExitStatus()>& command) {
  try {
    return command();
  } catch (const std::exception& error) {
    const auto [status, message] = failure_of(error);
    print_note("error: " + message);
    if (status == kBug)
      print_note(
          "This is a bug in Castiron. Please report it; 'castiron reduce --anonymize' makes a model that you "
          "can share.");
    return status;
  }
}

}  // namespace castiron::cli

int main(int count, char** words) {
  using namespace castiron::cli;
  using castiron::ExitStatus;
  castiron::set_default_caller(castiron::Caller::kCommandLine);
  return guarded([&] {
    if (count > 1 && std::string_view(words[1]) == "exec") return exec({words + 2, words + count});
    const std::variant<Request, ExitStatus> parsed = parse_arguments(count, words);
    const auto* status = std::get_if<ExitStatus>(&parsed);
    return status != nullptr ? *status : execute(std::get<Request>(parsed));
  });
}
