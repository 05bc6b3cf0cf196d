#pragma once

#include <map>

#include "castiron/compiler.h"
#include "cli/exec/flags.h"
#include "tools/bench/load.h"
#include "tools/files/feeds.h"

namespace castiron::cli {

/// A name may hold a `*`.
using NamedShapes = std::map<std::string, std::vector<int64_t>>;

/// --minShapes, --optShapes and --maxShapes, any of which may lack an input.
struct ShapeProfile {
  NamedShapes min, opt, max;
};

/// trtexec's flags, in Castiron's terms.
struct TrtexecRequest {
  std::filesystem::path model, load_engine, save_engine;
  /// Without shapes, which are in `profiles`.
  CompileOptions compile;
  std::map<int, ShapeProfile> profiles;
  bool allows_tf32 = true;
  bool skips_inference = false;
  bool maps_plan = false;
  /// Only the plan that is saved is stripped.
  bool strips_weights = false;
  std::filesystem::path refit_model;
  bool dumps_refit = false, times_refit = false;
  std::optional<int> device;
  std::optional<uint64_t> seed;
  NamedShapes shapes;
  size_t profile = 0;
  std::vector<NamedFile> feeds;
  /// One for each input and output, or one for all. They have no names.
  std::vector<IoFormat> input_formats, output_formats;

  BenchmarkOptions timing;
  LoadOptions load{.transfers = true, .fewest_queries = 10};
  std::vector<double> percentiles{90, 95, 99};
  int runs_averaged = 10;
  bool dumps_output = false, dumps_profile = false, dumps_layers = false, times_loading = false;
  std::filesystem::path export_times, export_output, export_profile, export_layers;

  /// One for each flag that cannot be honoured.
  std::vector<std::string> warnings;
};

TrtexecRequest parse_trtexec(const std::vector<std::string>& words);

}  // namespace castiron::cli
