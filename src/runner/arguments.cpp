#include "runner/arguments.h"

#include <fmt/core.h>

#include <array>
#include <optional>

#include "base/files.h"
#include "base/numeric.h"
#include "base/options/table.h"
#include "base/options/words.h"
#include "base/text.h"

namespace castiron::runner {
namespace {

constexpr std::string_view kHelp = R"(Run or time a plan that 'castiron build' has made
Usage: castiron-run PLAN [OPTIONS]

Options:
  --feed NAME=FILE.npy    Read an input from a file (repeatable)
  --fetch NAME=FILE.npy   Write an output to a file (repeatable); with none, all are summarised
  --device DEVICE         auto (default), cpu, cuda or cuda:N
  --threads N             CPU threads; 0 (default) takes every core
  --plugin FILE           A library of custom operators (repeatable)
  --seed N                Make the numbers that random operators draw repeatable
  --map                   Map the plan's file instead of reading it
  --bench                 Time the plan; inputs that are not fed are generated
  --duration S            Seconds to time for (default 3)
  --warm-up S             Seconds to run before timing (default 0.2)
  --version               Print the version
  -h, --help              Print this help
)";

constexpr std::array<std::string_view, 5> kSwitches = {"--map", "--bench", "--version", "--help", "-h"};
constexpr std::array<std::string_view, 8> kValueFlags = {"--feed",   "--fetch", "--device",   "--threads",
                                                         "--plugin", "--seed",  "--duration", "--warm-up"};

[[noreturn]] void refuse_unknown(std::string_view flag) {
  std::vector<std::string> flags(kSwitches.begin(), kSwitches.end());
  flags.insert(flags.end(), kValueFlags.begin(), kValueFlags.end());
  const std::string_view meant = closest_word(flag, flags);
  throw UsageError(
      fmt::format("there is no option '{}'; {}", flag,
                  meant.empty() ? "--help lists them" : fmt::format("did you mean '{}'?", meant)));
}

void add_binding(std::map<std::string, std::filesystem::path>& files, std::string_view word) {
  const auto [name, file] = split_binding(word, "NAME=FILE.npy");
  if (!files.emplace(name, path_of(file)).second) throw UsageError(fmt::format("'{}' is given twice", name));
}

double parse_seconds(std::string_view word) {
  const double seconds = parse_number(word);
  if (seconds < 0) throw UsageError(fmt::format("'{}' is not a number of seconds", word));
  return seconds;
}

/// The library would check the value too, but could not report it as a mistake in the command line.
void add_engine_option(Request& request, std::string_view key, std::string_view value) {
  OpenOptions checked;
  find_option(key)->set_for_loading(checked, value);
  request.plugins.insert(request.plugins.end(), checked.engine.plugins.begin(), checked.engine.plugins.end());
  request.engine_options.emplace_back(key);
  request.engine_options.emplace_back(value);
}

void apply_value(Request& request, std::string_view flag, std::string_view value) try {
  if (flag == "--feed") {
    add_binding(request.feeds, value);
  } else if (flag == "--fetch") {
    add_binding(request.fetches, value);
  } else if (flag == "--duration") {
    request.duration_seconds = parse_seconds(value);
  } else if (flag == "--warm-up") {
    request.warm_up_seconds = parse_seconds(value);
  } else {
    add_engine_option(request, flag.substr(2), value);
  }
} catch (const UsageError& error) {
  throw UsageError(fmt::format("{}: {}", flag, error.what()));
}

}  // namespace

Request parse_arguments(std::span<const std::string> words) {
  Request request;
  std::optional<std::string_view> timing_flag;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    const std::string_view flag = word.substr(0, word.find('='));
    if (!word.starts_with('-')) {
      if (!request.plan.empty())
        throw UsageError(fmt::format("there are two plans, '{}' and '{}'; give one", request.plan, word));
      request.plan = word;
    } else if (word == "--help" || word == "-h") {
      return {.action = Request::Action::kHelp};
    } else if (word == "--version") {
      return {.action = Request::Action::kVersion};
    } else if (word == "--bench") {
      request.bench = true;
    } else if (word == "--map") {
      add_engine_option(request, "map", "true");
    } else if (contains(kSwitches, flag)) {
      throw UsageError(fmt::format("{} takes no value", flag));
    } else if (!contains(kValueFlags, flag)) {
      refuse_unknown(flag);
    } else if (flag != word) {
      apply_value(request, flag, word.substr(flag.size() + 1));
    } else if (++i < words.size()) {
      apply_value(request, flag, words[i]);
    } else {
      throw UsageError(fmt::format("{} needs a value", flag));
    }
    if (flag == "--duration" || flag == "--warm-up") timing_flag = flag;
  }
  if (request.plan.empty()) throw UsageError("no plan is given; --help shows the usage");
  if (timing_flag && !request.bench) throw UsageError(fmt::format("{} requires --bench", *timing_flag));
  return request;
}

std::string_view help_text() { return kHelp; }

}  // namespace castiron::runner
