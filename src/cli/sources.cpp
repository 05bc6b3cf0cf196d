#include "cli/sources.h"

#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/options/words.h"
#include "base/text.h"
#include "base/text_file.h"
#include "cli/console.h"
#include "compiler/build_files.h"
#include "plan/refitting.h"
#include "plan/summary.h"
#include "tools/checks/comparison.h"
#include "tools/files/fed_states.h"

namespace castiron::cli {

namespace fs = std::filesystem;

bool is_plan(const fs::path& path) {
  std::error_code unreadable;
  return !fs::is_directory(path, unreadable) && looks_like_plan(MappedFile::open(path, "file")->bytes());
}

std::optional<Plan> load_if_plan(const Request& request) {
  if (!is_plan(request.source)) {
    if (request.loading.map)
      fail_invalid("--map is for a plan, but '{}' is not one; build it first", request.source.string());
    if (!request.weight_files.empty() || !request.lora.empty())
      fail_invalid("other weights are for a plan, but '{}' is not one; build it with --refittable",
                   request.source.string());
    return std::nullopt;
  }
  std::vector<std::string> flags = request.model_flags;
  if (!request.weight_files.empty()) std::erase(flags, "--external-data");
  // These generate inputs, and take their shapes from it.
  if (request.command == Command::kBench || request.command == Command::kVerify) std::erase(flags, "--shape");
  if (!flags.empty() && request.model.empty()) {
    fail_invalid("'{}' is a finished plan, which {} cannot change; build it again from its model",
                 request.source.string(), join(flags, ", "));
  }
  return open_plan(request);
}

Plan open_plan(const Request& request) {
  const bool maps = request.loading.map || request.command == Command::kInspect;
  Plan plan = maps ? Plan::map(request.source) : Plan::load(request.source);
  // Weights that are folded together may be in different files.
  WeightMap weights;
  for (const fs::path& file : request.weight_files) {
    for (auto& [name, values] : read_weights(plan, file, options_of(request)))
      weights[name] = std::move(values);
  }
  if (!request.weight_files.empty()) plan = plan.refitted(weights);
  return request.lora.empty() ? plan : plan.merged(read_lora(plan, request.lora, request.lora_scale));
}

CompileOptions options_of(const Request& request, const Feeds& feeds) {
  CompileOptions options = request.compile;
  feeds.add_shapes(options);
  options.on_note = print_note;
  options.on_progress = show_progress;
  return writing_graphs(std::move(options));
}

NamedTensors read_feeds(const Feeds& feeds, const Engine& engine) {
  return feeds.for_inputs(with_state_ports(engine.all_inputs(), engine), print_note);
}

std::vector<TensorInfo> inputs_to_generate(const Request& request, const Engine& engine) {
  const std::vector<ShapeRange>& shapes = request.compile.shapes;
  // Saved outputs are those of a first run.
  std::vector<TensorInfo> ports =
      request.expected.empty() ? with_timed_states(engine.inputs(), engine) : engine.inputs();
  if (shapes.empty() || !is_plan(request.source)) return ports;
  for (const ShapeRange& shape : shapes) {
    if (shape.min == shape.max) continue;
    // With a model, a range is a flag of its build, as it was of the plan's.
    if (!request.model.empty()) return ports;
    throw UsageError(
        fmt::format("'{}' is a finished plan, so --shape chooses what to run; give one shape for '{}'",
                    request.source.string(), shape.input));
  }
  return at_shapes(ports, shapes);
}

Loaded load(const Request& request, const Feeds& feeds) {
  const CompileOptions& given = request.compile;
  // A check needs a seed, to give the reference the same draws.
  const std::optional<uint64_t> seed = request.command == Command::kVerify
                                           ? request.loading.engine.seed.value_or(0)
                                           : request.loading.engine.seed;
  if (const std::optional<Plan> plan = load_if_plan(request)) {
    if (request.weight_files.empty() && !is_whole(plan->data())) {
      fail_invalid("'{}' is stripped of its weights; name its model with --weights-from",
                   request.source.string());
    }
    Loaded loaded{*plan, {given.device, given.threads, given.plugins, seed}};
    const std::vector<VariantSummary> variants = summarize(*plan).variants;
    if (variants.front().architecture != variants.back().architecture) print_note(loaded.engine.choice());
    return loaded;
  }
  CompileOptions options = options_of(request, feeds);
  // The plan is run at once, so it keeps its weights.
  if (std::exchange(options.strip_weights, false)) options.refittable = true;
  return {compile(request.source, options), engine_options(given, seed)};
}

}  // namespace castiron::cli
