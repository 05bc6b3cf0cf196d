#include "compiler/quantization/within_budget.h"

#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/text.h"
#include "compiler/quantization/temporary_engines.h"
#include "compiler/variant.h"
#include "passes/pipeline.h"
#include "precision/accuracy.h"
#include "precision/budget.h"

namespace castiron {
namespace {

// The GEMMs below FP32, except those whose precision the user has chosen.
std::vector<LayerPrecision> find_low_layers(const FloatModel& model, const LayerPrecisions& precisions,
                                            const Target& target) {
  const std::vector<bool> is_integer = model.quantizer != nullptr
                                           ? model.quantizer->quantized_gemms(precisions)
                                           : std::vector<bool>(model.graph.nodes.size());
  std::vector<LayerPrecision> layers;
  for_each_node(model.graph, [&](const Graph& graph, const Node& node) {
    const bool is_attention = node.as_composite<op::Attention>() != nullptr;
    if ((!is_attention && !node.is<op::MatMul, op::Conv>()) || node.sources.empty() ||
        precisions.override_of(node) != nullptr) {
      return;
    }
    Precision own = target.precision_for(precisions.of_floats(node));
    if (&graph == &model.graph && is_integer[&node - graph.nodes.data()]) own = model.quantizer->precision();
    const std::string& name = node.sources[0]->name;
    const auto known = std::ranges::find(layers, name, &LayerPrecision::pattern);
    if (known == layers.end()) {
      if (own != Precision::kFp32) layers.push_back({name, own});
    } else if (is_8_bit(own)) {
      known->precision = own;
    }
  });
  return layers;
}

// Likewise those whose weights are rounded.
std::vector<LayerWeights> find_rounded_layers(const Graph& graph, const CompileOptions& options) {
  const WeightFormats formats{options.weights, options.layer_weights};
  std::vector<LayerWeights> layers;
  if (options.weights == WeightFormat::kFloat) return layers;
  for (const WeightLayer& layer : find_weight_layers(graph)) {
    if (!layer.name().empty() && formats.override_of(layer) == nullptr)
      layers.push_back({layer.name(), options.weights});
  }
  return layers;
}

std::string error_text(double error) { return std::isinf(error) ? "infinite" : fmt::format("{:.3g}", error); }

class Budget {
 public:
  Budget(const FloatModel& model, const Target& target, const LayerPrecisions& precisions,
         const CompileOptions& options, const FeedOptions& feeding)
      : model_(model),
        target_(target),
        precisions_(precisions),
        options_(options),
        layers_(find_low_layers(model, precisions, target)),
        rounded_(find_rounded_layers(model.graph, options)),
        meter_(load_untuned(model.graph, target, {}, options), options, feeding) {}

  // Tuned kernels round differently, so the plan itself is measured too, and the search goes on if it misses.
  BudgetedVariant compile(Sections& sections) {
    constexpr int kMostRounds = 4;
    constexpr double kMargin = 0.97;
    Assignment start;
    Assignment middle;
    Assignment exact;
    const auto add = [&](auto lowest, auto next, auto highest) {
      start.push_back(static_cast<int>(lowest));
      middle.push_back(static_cast<int>(next));
      exact.push_back(static_cast<int>(highest));
    };
    for (const auto& [name, own] : layers_)
      add(own, is_8_bit(own) ? target_.precision_for(Precision::kFp16) : own, Precision::kFp32);
    for (const auto& [name, own] : rounded_) add(own, WeightFormat::kInt8, WeightFormat::kFloat);
    BudgetSearch search(start, middle, exact,
                        [&](const Assignment& assignment) { return trial(assignment); });
    double aim = *options_.max_error;
    for (int round = 1;; ++round) {
      const Assignment chosen = search.fit(round < kMostRounds ? aim : 0);
      show_progress(trials_);
      const auto [raised, formats] = with_raised(chosen);
      const size_t sections_before = sections.contents().size();
      auto variant = compile_variant(model_.with(raised, formats), target_, raised, options_, sections);
      const Measurement result =
          meter_.measure(load_variant(*variant, sections.contents(), target_, options_));
      if (result.error <= *options_.max_error) {
        report(chosen, result.error);
        return {std::move(variant), changes(chosen)};
      }
      if (chosen == exact) give_up(result);
      sections.truncate(sections_before);
      aim *= kMargin * std::max(*options_.max_error / result.error, 0.5);
    }
  }

 private:
  RaisedLayers changes(const Assignment& assignment) const {
    RaisedLayers changed;
    auto number = assignment.begin();
    for (const auto& [name, own] : layers_) {
      if (const auto chosen = static_cast<Precision>(*number++); chosen != own)
        changed.precisions.push_back({name, chosen});
    }
    for (const auto& [name, own] : rounded_) {
      if (const auto chosen = static_cast<WeightFormat>(*number++); chosen != own)
        changed.weights.push_back({name, chosen});
    }
    return changed;
  }

  std::pair<LayerPrecisions, WeightFormats> with_raised(const Assignment& assignment) const {
    std::pair result(precisions_, WeightFormats{options_.weights, options_.layer_weights});
    const RaisedLayers raised = changes(assignment);
    std::ranges::copy(raised.precisions, std::back_inserter(result.first.overrides));
    std::ranges::copy(raised.weights, std::back_inserter(result.second.overrides));
    return result;
  }

  double trial(const Assignment& assignment) {
    constexpr size_t kUsualExtraTrials = 12;
    show_progress(std::max(assignment.size() + kUsualExtraTrials, trials_ + 1));
    const auto [raised, formats] = with_raised(assignment);
    const double error =
        meter_.measure(load_untuned(model_.with(raised, formats), target_, raised, options_)).error;
    if (trials_++ == 0) first_error_ = error;
    return error;
  }

  void show_progress(size_t total) const {
    if (options_.on_progress) options_.on_progress({"trying precisions", trials_, total});
  }

  void report(const Assignment& chosen, double error) const {
    if (!options_.on_note) return;
    const RaisedLayers raised = changes(chosen);
    std::vector<std::string> flags;
    const auto add_flags = [&](std::string_view flag, const auto& layers) {
      std::vector<std::pair<std::string, std::string_view>> named;
      for (const auto& [pattern, value] : layers) named.emplace_back(pattern, name_of(value));
      if (!named.empty()) flags.push_back(as_options(flag, named));
    };
    add_flags("--layer-precision", raised.precisions);
    add_flags("--layer-weights", raised.weights);
    const std::string outcome = fmt::format("the {} plan's error is {}, within {}",
                                            target_.place() == fb::Place::Device ? "GPU" : "CPU",
                                            error_text(error), *options_.max_error);
    options_.on_note(
        flags.empty() ? outcome + ", with no layer raised"
                      : fmt::format("{}; it was {} before raising {} of {} layers:\n{}", outcome,
                                    error_text(first_error_),
                                    raised.precisions.size() + raised.weights.size(), chosen.size(),
                                    join(flags, current_caller() == Caller::kCommandLine ? " \\\n" : ",\n")));
  }

  [[noreturn]] void give_up(const Measurement& best) const {
    const bool is_pinned = std::ranges::any_of(options_.layer_precisions, [](const LayerPrecision& layer) {
      return layer.precision != Precision::kFp32;
    });
    const bool is_rounded = WeightFormats{.overrides = options_.layer_weights}.rounds_any();
    fail_invalid(
        "--max-error={} cannot be met: the error of output '{}' is still {} with every {}layer in FP32; {}",
        *options_.max_error, best.output, error_text(best.error), is_pinned || is_rounded ? "other " : "",
        is_pinned || is_rounded
            ? fmt::format("drop the entry of {} that holds a layer below FP32, or allow more",
                          spelled(is_pinned ? "--layer-precision" : "--layer-weights"))
            : "that is how much two FP32 plans differ, so allow more");
  }

  const FloatModel& model_;
  const Target& target_;
  const LayerPrecisions& precisions_;
  const CompileOptions& options_;
  // An Assignment has the first, and then the second.
  std::vector<LayerPrecision> layers_;
  std::vector<LayerWeights> rounded_;
  AccuracyMeter meter_;
  size_t trials_ = 0;
  double first_error_ = 0;
};

}  // namespace

Graph FloatModel::with(const LayerPrecisions& precisions, const WeightFormats& formats) const {
  Graph result =
      quantizer != nullptr ? optimize(quantizer->quantize(precisions), options.disabled_passes) : graph;
  return formats.rounds_any() ? rounder.round(std::move(result), formats) : result;
}

BudgetedVariant compile_within_budget(const FloatModel& model, const Target& target,
                                      const LayerPrecisions& precisions, const CompileOptions& options,
                                      const FeedOptions& feeding, Sections& sections) {
  return Budget(model, target, precisions, options, feeding).compile(sections);
}

}  // namespace castiron
