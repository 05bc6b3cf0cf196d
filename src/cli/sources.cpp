#include "cli/sources.h"

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "base/text_file.h"
#include "cli/console.h"
#include "cli/request_files.h"
#include "plan/summary.h"
#include "tools/checks/comparison.h"

namespace castiron::cli {

namespace fs = std::filesystem;

bool is_plan(const fs::path& path) {
  std::error_code unreadable;
  return !fs::is_directory(path, unreadable) && looks_like_plan(MappedFile::open(path, "file")->bytes());
}

std::optional<Plan> load_if_plan(const Request& request) {
  if (!is_plan(request.source)) {
    if (request.maps_plan)
      fail_invalid("--map is for a plan, but '{}' is not one; build it first", request.source.string());
    return std::nullopt;
  }
  if (!request.model_flags.empty() && request.model.empty()) {
    fail_invalid("'{}' is a finished plan, which {} cannot change; build it again from its model",
                 request.source.string(), join(request.model_flags, ", "));
  }
  return open_plan(request);
}

Plan open_plan(const Request& request) {
  const bool maps = request.maps_plan || request.command == Command::kInspect;
  return maps ? Plan::map(request.source) : Plan::load(request.source);
}

CompileOptions options_of(const Request& request, const Feeds& feeds) {
  CompileOptions options = request.compile;
  feeds.add_shapes(options.shapes);
  options.on_note = print_note;
  options.on_progress = show_progress;
  if (request.graph_folder.empty()) return options;
  fs::create_directories(request.graph_folder);
  options.on_graph = [folder = request.graph_folder, count = std::make_shared<int>()](
                         const std::string& pass, const std::string& graph) {
    write_text(folder / graph_file_name((*count)++, pass), graph);
  };
  return options;
}

Loaded load(const Request& request, const Feeds& feeds) {
  const CompileOptions& given = request.compile;
  // A check needs a seed, to give the reference the same draws.
  const std::optional<uint64_t> seed =
      request.command == Command::kVerify ? request.seed.value_or(0) : request.seed;
  if (const std::optional<Plan> plan = load_if_plan(request)) {
    Loaded loaded{*plan, {given.device, given.threads, given.plugins, seed}};
    const std::vector<VariantSummary> variants = summarize(*plan).variants;
    if (variants.front().architecture != variants.back().architecture) print_note(loaded.engine.choice());
    return loaded;
  }
  return {compile(request.source, options_of(request, feeds)), engine_options(given, seed)};
}

}  // namespace castiron::cli
