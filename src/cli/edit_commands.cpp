// simplify, extract and reduce.
#include "base/error.h"
#include "base/options/words.h"
#include "base/process.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/sources.h"
#include "compiler/compile_graph.h"
#include "tools/reports/check_reports.h"
#include "tools/reports/reports.h"

namespace castiron::cli {
namespace {

namespace fs = std::filesystem;

// The cuts and shapes are already in the part.
ExitStatus try_part(const Request& request, const fs::path& part) {
  CompileOptions options = request.compile;
  options.shapes.clear();
  options.inputs.clear();
  options.outputs.clear();
  options.constants.clear();
  options.samples = nullptr;
  options.graph_folder.clear();
  options.calibration.save_cache.clear();
  if (is_8_bit(options.precision.value_or(Precision::kFp32)) || options.max_error)
    calibrate_for_timing(options,
                         [](const std::vector<TensorInfo>& ports) { return with_sample_inputs(ports, {}); });
  options = for_part(options, import_model(part, import_options(options)));
  const Plan plan = compile(part, options);
  if (!request.reduces_mismatch) return kDone;
  const uint64_t seed = request.loading.engine.seed.value_or(0);
  const Engine engine(plan, engine_options(options, seed));
  const Verdict verdict = verify_engine(engine, with_sample_inputs(engine.inputs(), {}),
                                        {part, options, {}, request.tolerance, seed});
  if (verdict.passes()) return kDone;
  print_result("a wrong result\n" + report(verdict, false));
  return kRefused;
}

std::vector<std::string> command_for(std::vector<std::string> words, const std::string& file) {
  bool has_place = false;
  for (std::string& word : words) {
    for (size_t at = word.find("{}"); at != std::string::npos; at = word.find("{}", at + file.size())) {
      word.replace(at, 2, file);
      has_place = true;
    }
  }
  if (!has_place) words.push_back(file);
  return words;
}

// What another program prints changes too much to compare, so only its status and --fail-text count.
std::optional<std::string> failure_of(const Request& request, const fs::path& part) {
  const bool is_ours = request.user_command.empty();
  const ChildResult result =
      is_ours ? run_in_child([&] { return guarded([&] { return try_part(request, part); }); })
              : run_command(command_for(request.user_command, part));
  if (result.status == 0 || result.output.find(request.fail_text) == std::string::npos) return std::nullopt;
  const std::string output = result.output.substr(0, result.output.find_last_not_of('\n') + 1);
  return fmt::format("exit status {}\n{}{}", result.status, is_ours && request.fail_text.empty() ? "" : "\n",
                     output);
}

}  // namespace

void rewrite(const Request& request) {
  const bool folds = request.command == Command::kSimplify;
  if (!folds && request.compile.inputs.empty() && request.compile.outputs.empty())
    throw UsageError("extract needs --input or --output, to say where to cut");
  rewrite_onnx(request.source, import_options(options_of(request)), folds, request.destination);
  const ModelSummary result =
      inspect_model(request.destination, import_options({.plugins = request.compile.plugins}));
  print_note(fmt::format("wrote {}, with {} of {} nodes", request.destination.string(),
                         result.listing.nodes.size(), list_model(request.source).nodes.size()));
  if (request.json) print_result(json_report(result));
}

void reduce(const Request& request) {
  if (request.reduces_mismatch && !request.user_command.empty())
    throw UsageError("give --verify or a command of your own, not both");
  ReduceOptions options{import_options(request.compile),
                        [&](const fs::path& part) { return failure_of(request, part); }, request.anonymizes,
                        show_progress};
  for (ShapeRange& range : options.import.shapes) range.min = range.max = range.opt;
  print_result(report(reduce_model(request.source, options, request.destination), request.json));
  print_note(fmt::format(
      "wrote {}{}", request.destination.string(),
      request.anonymizes ? "; it still shows the operators' types and attributes, and the shapes" : ""));
}

}  // namespace castiron::cli
