// verify and compare.
#include <array>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/words.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/sources.h"
#include "compiler/io_formats.h"
#include "fusion/region.h"
#include "plan/summary.h"
#include "tools/files/labels.h"
#include "tools/reports/check_reports.h"

namespace castiron::cli {
namespace {

// Parts of the model are built again as the plan was, except where the request says otherwise.
void follow_plan(const Loaded& loaded, const NamedTensors& inputs, const Request& request,
                 CompileOptions& options) {
  // The variant that runs has its own device and precision, and the layers that a budget raised are recorded.
  constexpr std::array kLeftOut = {"target", "precision", "max-error"};
  for (const auto& [key, value] : loaded.plan.options()) {
    const Option* option = find_option(key);
    if (option != nullptr && option->get != nullptr && option->set_for_loading == nullptr &&
        !contains(kLeftOut, key) && !contains(request.model_flags, "--" + key))
      set_option(options, key, value);
  }
  const std::optional<int> gpu = loaded.engine.cuda_device();
  options.device = gpu ? fmt::format("cuda:{}", *gpu) : "cpu";
  for (const VariantSummary& variant : summarize(loaded.plan).variants) {
    if (!options.precision && (variant.device == "cuda") == gpu.has_value())
      options.precision = parse_precision(variant.precision);
  }
  // The CPU of a plan for both devices ignores what lowers a layer on the GPU, and is held to FP32's
  // tolerance.
  for (LayerPrecision& layer : options.layer_precisions) {
    if (!gpu && (layer.precision == Precision::kTf32 || layer.precision == Precision::kFp16))
      layer.precision = Precision::kFp32;
  }
  if (!options.shapes.empty()) return;
  for (const auto& [name, tensor] : inputs) add_fed_shape(options, name, tensor.shape());
}

}  // namespace

ExitStatus verify(const Request& request) {
  const bool has_plan = is_plan(request.source);
  if (!has_plan && !request.model.empty())
    fail_invalid("--model goes with a plan, but '{}' is a model itself", request.source.string());
  const Feeds feeds(request.feeds, request.samples.images);
  const Loaded loaded = load(request, feeds);
  const NamedTensors inputs =
      with_sample_inputs(inputs_to_generate(request, loaded.engine), read_feeds(feeds, loaded.engine));
  VerifyOptions options{has_plan ? request.model : request.source, request.compile, request.expected,
                        request.tolerance, loaded.options.seed.value()};
  has_plan ? follow_plan(loaded, inputs, request, options.compile) : feeds.add_shapes(options.compile);
  const Verdict verdict = verify_engine(loaded.engine, inputs, options);
  print_result(report(verdict, request.json));
  return verdict.passes() ? kDone : kRefused;
}

void compare(const Request& request) {
  const Feeds feeds(request.feeds, request.samples.images);
  ComparisonOptions options{options_of(request, feeds), request.benchmark};
  options.seed = request.loading.engine.seed.value_or(0);
  if (!request.labels.empty()) options.labels = read_labels(request.labels);
  if (!request.labels.empty() || !request.image.empty()) options.predictions = request.top;
  options.inputs = [&](const Engine& engine) {
    NamedTensors fed = read_feeds(feeds, engine);
    if (!request.image.empty()) {
      const auto free = std::ranges::find_if(
          engine.inputs(), [&](const TensorInfo& each) { return !fed.contains(each.name); });
      if (free == engine.inputs().end()) fail_invalid("every input is fed, so none is left for --image");
      fed[free->name] = tiled(read_image(request.image, *free, request.samples.images), *free);
    }
    return with_sample_inputs(engine.inputs(), fed);
  };
  print_result(report(compare_precisions(request.source, options), request.json));
}

}  // namespace castiron::cli
