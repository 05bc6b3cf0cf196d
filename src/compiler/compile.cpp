#include <algorithm>
#include <chrono>
#include <iterator>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/options/spelling.h"
#include "base/options/table.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "compiler/build_files.h"
#include "compiler/compile_graph.h"
#include "compiler/custom_operators.h"
#include "compiler/independent_rows.h"
#include "compiler/io_formats.h"
#include "compiler/quantization/calibration.h"
#include "compiler/quantization/precision_request.h"
#include "compiler/quantization/slower_layers.h"
#include "compiler/quantization/temporary_engines.h"
#include "compiler/quantization/within_budget.h"
#include "compiler/refit/record.h"
#include "compiler/state/pairs.h"
#include "compiler/variant.h"
#include "ir/infer.h"
#include "passes/pipeline.h"
#include "plan/summary.h"
#include "precision/fp8_attention.h"
#include "precision/prune.h"
#include "precision/sensitive.h"
#include "targets/choose.h"

namespace castiron {
namespace {

void check_options(const CompileOptions& options) {
  if (options.effort < 0 || options.effort > 3)
    fail_invalid("the effort is {}; give one from 0 to 3", options.effort);
  if (options.sparsity == Sparsity::kForce && (options.refittable || options.strip_weights))
    fail_invalid(
        "--sparsity=force prunes the weights, which a refit could not repeat; drop it, or --refittable and "
        "--strip-weights");
  if (options.threads < 0)
    fail_invalid("the thread count is {}; give a positive one, or 0 for all cores", options.threads);
}

class PlanMaker {
 public:
  explicit PlanMaker(const CompileOptions& options, std::function<Graph()> import_unshaped = {})
      : options_(options),
        recorded_(options),
        import_unshaped_(import_unshaped),
        ranges_(options, std::move(import_unshaped)) {
    check_options(options);
    targets_ = choose_targets(options);
    check_precision_options(options, targets_);
  }

  /// `is_only` tells whether this is the plan's only range of shapes.
  void add(Graph graph, const Aliases& aliases = {}, bool is_only = true) {
    verify(graph, "import");
    if (!options_.states.empty() || graph.state_count() > 0)
      graph = with_states(graph, options_.states, aliases);
    if (options_.states.empty() && options_.on_note && plan_->metadata.variants.empty()) {
      if (const std::optional<std::string> note = suggest_states(graph)) options_.on_note(*note);
    }
    check_overrides(graph, options_);
    const bool was_quantized = mentions_quantization(graph);
    const PassObserver show = graph_observer(options_);
    show("import", graph);
    if (was_quantized && options_.precision == Precision::kFp8) graph = without_rounded_probabilities(graph);
    graph = mark_sensitive_nodes(optimize(std::move(graph), options_.disabled_passes, show));
    if (options_.sparsity == Sparsity::kForce) {
      graph = pruned(graph);
      if (options_.on_note && plan_->metadata.variants.empty())
        options_.on_note(
            spelled("warning: --sparsity=force prunes the weights, so the plan serves only for timing"));
    }

    const auto [precisions, quantizes] = resolve_precisions(graph, was_quantized, options_);
    const std::vector<TensorInfo> inputs = describe_inputs(graph, aliases.inputs);
    const std::optional<Precision> narrow = quantizes ? precisions.quantized() : std::nullopt;
    const auto is_quantized = [&](const auto& target) {
      return narrow && target->precision_for(*narrow) == narrow;
    };
    for (const auto& target : targets_) {
      if (plan_->metadata.variants.empty()) note_missing_fp8(graph, *target, options_);
    }
    std::optional<Quantizer> quantizer;
    if (std::ranges::any_of(targets_, is_quantized))
      quantizer.emplace(graph, ranges_.ranges_for(graph, inputs, precisions), narrow.value());
    // Calibrated scales are constants, so no precision changes this.
    const bool independent_rows = graph.state_count() == 0 && has_independent_rows(graph);
    const auto keep = [&](std::unique_ptr<fb::VariantT> variant) {
      variant->independent_rows = independent_rows;
      plan_->metadata.variants.push_back(std::move(variant));
    };
    const WeightFormats formats{options_.weights, options_.layer_weights};
    if (formats.rounds_any() && plan_->metadata.variants.empty())
      prepare_rounding(graph, formats, aliases, is_only);
    for (const auto& target : targets_) {
      // Targets without FP8 keep the floats.
      const FloatModel model{graph, quantizer && is_quantized(target) ? &*quantizer : nullptr, rounder_,
                             options_};
      if (model.quantizer != nullptr) leave_slower_layers(model, *target, precisions, inputs);
      if (options_.max_error) {
        keep(within_budget(model, *target, precisions, inputs, is_only));
        continue;
      }
      Graph own = model.quantizer != nullptr ? quantizer->quantize(precisions) : graph;
      // So that a build holds each weight about once.
      if (target == targets_.back()) {
        quantizer.reset();
        graph = {};
      }
      if (model.quantizer != nullptr) {
        show("quantize", own);
        own = optimize(std::move(own), options_.disabled_passes, show);
      }
      if (formats.rounds_any()) {
        own = rounder_.round(std::move(own), formats);
        show("round_weights", own);
      }
      keep(compile_variant(std::move(own), *target, precisions, options_, sections_));
    }
  }

  void add_aliases(Aliases& aliases) {
    for (const auto& variant : plan_->metadata.variants) {
      for (const auto& port : variant->inputs) port->aliases = aliases.inputs[port->name];
      for (const auto& port : variant->outputs) port->aliases = aliases.outputs[port->name];
      for (const auto& state : variant->states)
        std::ranges::copy(aliases.inputs[state->port->name], std::back_inserter(state->port->aliases));
    }
  }

  void add_property(const std::string& key, const std::string& value) {
    fb::OptionT& property = *plan_->metadata.properties.emplace_back(std::make_unique<fb::OptionT>());
    property.key = key;
    property.value = value;
  }

  void make_refittable(const ModelWeights& weights, const std::string& source) {
    record_recipes(weights, sections_, *plan_);
    plan_->metadata.refitting->source = source;
    if (options_.on_note) options_.on_note(refit_summary(*plan_));
  }

  Plan finish() {
    // A weight may still lie in the model's mapped file, which may change.
    for (Tensor& section : plan_->sections) {
      check_interrupt();
      section = section.owned();
    }
    recorded_.calibration.ranges = ranges_.used();
    for (auto& [key, value] : changed_options(recorded_)) {
      fb::OptionT& option = *plan_->metadata.options.emplace_back(std::make_unique<fb::OptionT>());
      option.key = std::move(key);
      option.value = std::move(value);
    }
    try {
      validate(*plan_);
    } catch (const Error& error) {
      fail_internal(fmt::format("the new plan is not valid: {}", error.what()));
    }
    Plan plan(plan_);
    if (options_.on_note && !options_.tactic_libraries.empty()) {
      for (const VariantSummary& variant : summarize(plan).variants) {
        options_.on_note(
            fmt::format("on {} the plan needs {}", variant.architecture,
                        variant.libraries.empty() ? "no library" : join(variant.libraries, " and ")));
      }
    }
    return plan;
  }

 private:
  std::unique_ptr<fb::VariantT> within_budget(const FloatModel& model, const Target& target,
                                              const LayerPrecisions& precisions,
                                              const std::vector<TensorInfo>& inputs, bool is_only) {
    constexpr int64_t kBatch = 8;
    BudgetedVariant found = compile_within_budget(model, target, precisions, options_,
                                                  {inputs, kBatch, "running FP32", !is_only}, sections_);
    if (plan_->metadata.variants.empty()) {
      std::ranges::move(found.raised.precisions, std::back_inserter(recorded_.layer_precisions));
      std::ranges::move(found.raised.weights, std::back_inserter(recorded_.layer_weights));
    }
    return std::move(found.variant);
  }

  // Several ranges share their weights, and the samples need not fit the first.
  void prepare_rounding(const Graph& graph, const WeightFormats& formats, const Aliases& aliases,
                        bool is_only) {
    if (find_weight_layers(graph).empty() && options_.on_note) {
      options_.on_note(
          spelled("warning: --weights changes nothing: that takes a GEMM or an embedding with large weights "
                  "that are floats"));
    }
    if (!options_.samples) return;
    const Graph run = is_only ? graph : optimize(import_unshaped_(), options_.disabled_passes);
    const std::unique_ptr<Target> cpu = host_target(options_);
    rounder_.calibrate(run, formats, options_, {describe_inputs(run, aliases.inputs), 1, "calibrating"},
                       [&](Graph probed) { return load_untuned(std::move(probed), *cpu, {}, options_); });
  }

  const CompileOptions& options_;
  CompileOptions recorded_;
  std::function<Graph()> import_unshaped_;
  WeightRounder rounder_;
  RangeSource ranges_;
  Targets targets_;
  std::shared_ptr<detail::PlanData> plan_ = std::make_shared<detail::PlanData>();
  Sections sections_{plan_->sections};
};

Plan compile_each_range(const ImportFunction& importer, const CompileOptions& options,
                        const std::string& source) {
  const auto import_unshaped = [&] {
    ImportOptions open = import_options(options);
    open.shapes.clear();
    open.on_note = nullptr;
    Aliases aliases;
    const Graph graph = importer(open, aliases);
    return with_states(with_io_formats(graph, options, aliases), options.states, aliases);
  };
  PlanMaker maker(options, options.shapes.empty() ? std::function<Graph()>() : import_unshaped);
  ImportOptions import = import_options(options);
  import.on_property = [&](const std::string& key, const std::string& value) {
    maker.add_property(key, value);
  };
  Aliases aliases;
  const bool is_refittable = options.refittable || options.strip_weights;
  ModelWeights weights;
  const std::vector<std::vector<ShapeRange>> ranges = split_ranges(options.shapes);
  for (const std::vector<ShapeRange>& range : ranges) {
    import.shapes = range;
    const auto import_range = [&](const ImportOptions& each) { return importer(each, aliases); };
    Graph graph = is_refittable ? weights.import(import, import_range) : import_range(import);
    maker.add(with_io_formats(std::move(graph), options, aliases), aliases, ranges.size() == 1);
    import.on_note = nullptr;
    import.on_property = nullptr;
  }
  maker.add_aliases(aliases);
  if (is_refittable) maker.make_refittable(weights, source);
  return options.strip_weights ? maker.finish().stripped() : maker.finish();
}

// `content` is null unless the model is in memory.
Plan compile_model(const std::filesystem::path& path, const std::shared_ptr<const MappedFile>& content,
                   const CompileOptions& options) {
  const auto importer = [&](ImportOptions import, Aliases& aliases) {
    import.content = content;
    return import_model(path, import, &aliases);
  };
  const CompileOptions own = with_model_defaults(path, {.content = content}, options);
  return compile_ranges(importer, own,
                        options.refittable || options.strip_weights ? source_digest(path, content) : "");
}

}  // namespace

std::vector<std::vector<ShapeRange>> split_ranges(const std::vector<ShapeRange>& shapes) {
  std::map<std::string, std::vector<ShapeRange>> by_input;
  size_t count = 1;
  for (const ShapeRange& shape : shapes) {
    by_input[shape.input].push_back(shape);
    count = std::max(count, by_input[shape.input].size());
  }
  std::vector<std::vector<ShapeRange>> ranges(count);
  for (const auto& [input, mentions] : by_input) {
    if (mentions.size() != 1 && mentions.size() != count) {
      fail_invalid(
          "input '{}' has {} shape ranges, but another has {}; give each input one, or one for every range",
          input, mentions.size(), count);
    }
    for (size_t i = 0; i < count; ++i) ranges[i].push_back(mentions[i % mentions.size()]);
  }
  return ranges;
}

ImportOptions import_options(const CompileOptions& options) {
  return {.shapes = options.shapes,
          .inputs = options.inputs,
          .outputs = options.outputs,
          .custom_operators = offer_to_importers(load_plugins(options.plugins)),
          .on_note = options.on_note,
          .constants = options.constants,
          .signature = options.signature,
          .tags = options.tags,
          .external_data = options.external_data};
}

Plan compile_graph(Graph graph, const CompileOptions& options) {
  PlanMaker maker(options);
  maker.add(std::move(graph));
  return maker.finish();
}

Plan compile_ranges(const ImportFunction& importer, const CompileOptions& options,
                    const std::string& source) {
  // Not an Error, since some of those are caught on the way out.
  struct Cancelled : std::exception {};
  Period period(std::chrono::milliseconds(10));
  const InterruptScope scope([&] {
    scope.check_outer();
    if (options.should_cancel && period.is_over() && options.should_cancel()) throw Cancelled();
  });
  try {
    return compile_each_range(importer, writing_graphs(options), source);
  } catch (const Cancelled&) {
    throw Error(Error::Kind::kCancelled, "the build was cancelled");
  }
}

void set_option(CompileOptions& options, std::string_view key, std::string_view value) {
  set_build_option(options, key, value);
}

Plan compile(const std::filesystem::path& model, const CompileOptions& options) {
  check_build_files(model, options);
  return compile_model(model, nullptr, options);
}

Plan compile(std::span<const std::byte> model, const CompileOptions& options) {
  check_build_files({}, options);
  return compile_model(kModelInMemory, MappedFile::borrow(model), options);
}

}  // namespace castiron
