#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "base/options/exit_status.h"
#include "base/options/table.h"
#include "castiron/compiler.h"
#include "tools/bench/load.h"
#include "tools/files/feeds.h"
#include "tools/files/sample_files.h"

namespace castiron::cli {

enum class Command : uint8_t {
  kBuild,
  kRefit,
  kRun,
  kBench,
  kInspect,
  kVerify,
  kCompare,
  kSimplify,
  kExtract,
  kReduce,
  kPasses
};

/// What the command line asks for.
struct Request {
  Command command = Command::kBuild;
  std::filesystem::path source;  ///< A model or a plan.
  std::filesystem::path destination;
  CompileOptions compile;
  std::vector<std::string> model_flags;  ///< The flags given that mean nothing for a finished plan.
  std::vector<NamedFile> feeds;
  std::map<std::string, std::filesystem::path> fetches;
  /// Only its seed and `map` count. The device, threads and plugins are those of `compile`.
  OpenOptions loading;
  BenchmarkOptions benchmark;
  LoadOptions load;
  bool profile = false;
  bool times_start = false;
  bool json = false;
  bool list_all = false;
  bool shows_graph = false;
  std::filesystem::path report;
  SampleFiles samples;

  // For refit, and for loading a plan with other weights.
  std::vector<std::filesystem::path> weight_files;
  std::filesystem::path lora;
  std::optional<double> lora_scale;

  // For verify.
  std::filesystem::path model;
  std::vector<NamedFile> expected;
  std::optional<double> tolerance;

  // For compare.
  std::filesystem::path image, labels;
  int top = 5;

  // For reduce.
  bool reduces_mismatch = false;
  bool anonymizes = false;
  std::vector<std::string> user_command;
  std::string fail_text;
};

/// Gives an exit status instead if it has printed the help, the version, or what is wrong with the usage.
std::variant<Request, ExitStatus> parse_arguments(int count, const char* const* words);

}  // namespace castiron::cli
