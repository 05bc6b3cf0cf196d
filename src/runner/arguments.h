// The command line of castiron-run.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace castiron::runner {

struct Request {
  enum class Action : uint8_t { kRun, kHelp, kVersion };

  Action action = Action::kRun;
  std::string plan;
  /// Keys and values in turn, for castiron_engine_open().
  std::vector<std::string> engine_options;
  std::vector<std::filesystem::path> plugins;
  /// The .npy file for each input and output, under the name that the user gave.
  std::map<std::string, std::filesystem::path> feeds, fetches;
  bool bench = false;
  double warm_up_seconds = 0.2;
  double duration_seconds = 3;
};

/// `words` are those after the program's name. Throws a UsageError.
Request parse_arguments(std::span<const std::string> words);

std::string_view help_text();

}  // namespace castiron::runner
