#include "compiler/quantization/within_budget.h"

#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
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
                                           ? model.quantizer->integer_gemms(precisions)
                                           : std::vector<bool>(model.graph.nodes.size());
  std::vector<LayerPrecision> layers;
  for_each_node(model.graph, [&](const Graph& graph, const Node& node) {
    const bool is_attention = node.as_composite<op::Attention>() != nullptr;
    if ((!is_attention && !node.is<op::MatMul, op::Conv>()) || node.sources.empty() ||
        precisions.override_of(node) != nullptr) {
      return;
    }
    Precision own = target.precision_for(precisions.of_floats(node));
    if (&graph == &model.graph && is_integer[&node - graph.nodes.data()]) own = Precision::kInt8;
    const std::string& name = node.sources[0]->name;
    const auto known = std::ranges::find(layers, name, &LayerPrecision::pattern);
    if (known == layers.end()) {
      if (own != Precision::kFp32) layers.push_back({name, own});
    } else if (own == Precision::kInt8) {
      known->precision = own;
    }
  });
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
        meter_(load_untuned(model.graph, target, {}, options), options, feeding) {}

  // Tuned kernels round differently, so the plan itself is measured too, and the search goes on if it misses.
  BudgetedVariant compile(Sections& sections) {
    constexpr int kMostRounds = 4;
    constexpr double kMargin = 0.97;
    Assignment start;
    for (const LayerPrecision& layer : layers_) start.push_back(layer.precision);
    BudgetSearch search(start, target_.precision_for(Precision::kFp16),
                        [&](const Assignment& assignment) { return trial(assignment); });
    double aim = *options_.max_error;
    for (int round = 1;; ++round) {
      const Assignment chosen = search.fit(round < kMostRounds ? aim : 0);
      show_progress(trials_);
      const LayerPrecisions raised = with_raised(chosen);
      const size_t sections_before = sections.contents().size();
      auto variant = compile_variant(model_.with(raised), target_, raised, options_, sections);
      const Measurement result =
          meter_.measure(load_variant(*variant, sections.contents(), target_, options_));
      if (result.error <= *options_.max_error) {
        report(chosen, result.error);
        return {std::move(variant), changes(chosen)};
      }
      if (chosen == Assignment(chosen.size(), Precision::kFp32)) give_up(result);
      sections.truncate(sections_before);
      aim *= kMargin * std::max(*options_.max_error / result.error, 0.5);
    }
  }

 private:
  std::vector<LayerPrecision> changes(const Assignment& assignment) const {
    std::vector<LayerPrecision> changed;
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (assignment[i] != layers_[i].precision) changed.push_back({layers_[i].pattern, assignment[i]});
    }
    return changed;
  }

  LayerPrecisions with_raised(const Assignment& assignment) const {
    LayerPrecisions result = precisions_;
    for (LayerPrecision& layer : changes(assignment)) result.overrides.push_back(std::move(layer));
    return result;
  }

  double trial(const Assignment& assignment) {
    constexpr size_t kUsualExtraTrials = 12;
    show_progress(std::max(layers_.size() + kUsualExtraTrials, trials_ + 1));
    const LayerPrecisions raised = with_raised(assignment);
    const double error = meter_.measure(load_untuned(model_.with(raised), target_, raised, options_)).error;
    if (trials_++ == 0) first_error_ = error;
    return error;
  }

  void show_progress(size_t total) const {
    if (options_.on_progress) options_.on_progress({"trying precisions", trials_, total});
  }

  void report(const Assignment& chosen, double error) const {
    if (!options_.on_note) return;
    const std::vector<LayerPrecision> raised = changes(chosen);
    const std::string outcome = fmt::format("the {} plan's error is {}, within {}",
                                            target_.place() == fb::Place::Device ? "GPU" : "CPU",
                                            error_text(error), *options_.max_error);
    options_.on_note(raised.empty() ? outcome + ", with no layer raised"
                                    : fmt::format("{}; it was {} before raising {} of {} layers:\n{}",
                                                  outcome, error_text(first_error_), raised.size(),
                                                  layers_.size(), as_options(raised)));
  }

  [[noreturn]] void give_up(const Measurement& best) const {
    const bool is_pinned = std::ranges::any_of(options_.layer_precisions, [](const LayerPrecision& layer) {
      return layer.precision != Precision::kFp32;
    });
    fail_invalid(
        "--max-error={} cannot be met: the error of output '{}' is still {} with every {}layer in FP32; {}",
        *options_.max_error, best.output, error_text(best.error), is_pinned ? "other " : "",
        is_pinned
            ? spelled("drop the entry of --layer-precision that holds a layer below FP32, or allow more")
            : "that is how much two FP32 plans differ, so allow more");
  }

  const FloatModel& model_;
  const Target& target_;
  const LayerPrecisions& precisions_;
  const CompileOptions& options_;

  std::vector<LayerPrecision> layers_;
  AccuracyMeter meter_;
  size_t trials_ = 0;
  double first_error_ = 0;
};

}  // namespace

Graph FloatModel::with(const LayerPrecisions& precisions) const {
  return quantizer != nullptr ? optimize(quantizer->quantize(precisions), disabled_passes) : graph;
}

BudgetedVariant compile_within_budget(const FloatModel& model, const Target& target,
                                      const LayerPrecisions& precisions, const CompileOptions& options,
                                      const FeedOptions& feeding, Sections& sections) {
  return Budget(model, target, precisions, options, feeding).compile(sections);
}

}  // namespace castiron
