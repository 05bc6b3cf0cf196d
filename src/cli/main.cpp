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
  const auto report = [](ExitStatus status, const std::string& message) {
    print_note("error: " + message);
    if (status == kBug)
      print_note(
          "This is a bug in Castiron. Please report it; 'castiron reduce --anonymize' makes a model that you "
          "can share.");
    return status;
  };
  try {
    return command();
  } catch (const UsageError& error) {
    return report(kWrongUsage, error.what());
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

}  // namespace castiron::cli

int main(int count, char** words) {
  using namespace castiron::cli;
  castiron::set_default_caller(castiron::Caller::kCommandLine);
  return guarded([&] {
    if (count > 1 && std::string_view(words[1]) == "exec") return exec({words + 2, words + count});
    const std::variant<Request, ExitStatus> parsed = parse_arguments(count, words);
    const auto* status = std::get_if<ExitStatus>(&parsed);
    return status != nullptr ? *status : execute(std::get<Request>(parsed));
  });
}
