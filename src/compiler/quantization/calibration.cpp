#include "compiler/quantization/calibration.h"

#include <set>

#include "base/error.h"
#include "base/numeric.h"
#include "compiler/quantization/temporary_engines.h"
#include "passes/pipeline.h"
#include "precision/cache.h"
#include "precision/calibrate.h"
#include "precision/quantizer.h"
#include "precision/token_scales.h"
#include "targets/choose.h"

namespace castiron {
namespace {

// Models number their tensors alike, and call their inputs alike, so a few matches mean nothing.
void refuse_foreign_cache(const Graph& graph, const Ranges& cached, const std::filesystem::path& path) {
  constexpr size_t kOneIn = 4;
  std::vector<std::string> missing;
  size_t found = 0;
  for (const RangedTensor& tensor : find_ranged_tensors(graph, Precision::kInt8)) {
    if (tensor.find_in(cached) == nullptr) {
      missing.push_back(tensor.names[0]);
    } else if (std::ranges::none_of(graph.inputs, [&](ValueId input) {
                 return contains(tensor.names, graph.values[input].name);
               })) {
      ++found;
    }
  }
  if (missing.empty() || found * kOneIn >= found + missing.size()) return;
  std::vector<std::string> held;
  for (const auto& entry : cached) held.push_back(entry.first);
  fail_invalid(
      "the calibration cache '{}' is from another model: it lacks the tensors {}, and has {}; calibrate this "
      "model with --calibrate",
      path.string(), some_names(missing), some_names(held));
}

}  // namespace

RangeSource::RangeSource(const CompileOptions& options, std::function<Graph()> import_unshaped)
    : options_(options), import_unshaped_(std::move(import_unshaped)) {}

const Ranges& RangeSource::ranges_for(const Graph& graph, const std::vector<TensorInfo>& inputs,
                                      const LayerPrecisions& precisions) {
  if (!ranges_) {
    precision_ = precisions.quantized().value();
    const Calibration& calibration = options_.calibration;
    std::optional<AtomicFile> saved;
    if (!calibration.save_cache.empty()) saved.emplace(calibration.save_cache);
    ranges_.emplace();
    if (!calibration.cache.empty()) {
      ranges_ = read_calibration_cache(calibration.cache);
      refuse_foreign_cache(graph, *ranges_, calibration.cache);
    }
    add_given(graph);
    if (options_.samples) measure(graph, inputs);
    report_gaps(graph, precisions);
    if (saved) {
      write_calibration_cache(*ranges_, calibration.method, *saved);
      saved->commit();
    }
  }
  for (const RangedTensor& tensor : find_ranged_tensors(graph, precision_)) {
    for (const std::string& name : tensor.names) {
      if (ranges_->contains(name)) used_[name] = ranges_->at(name) * kCacheSteps;
      for (const auto& [key, size] : channel_records(*ranges_, name)) used_[key] = size * kCacheSteps;
    }
  }
  return *ranges_;
}

void RangeSource::add_given(const Graph& graph) {
  const std::map<std::string, double>& all = options_.calibration.ranges;
  std::map<std::string, double> unused = all;
  for (const RangedTensor& tensor : find_ranged_tensors(graph, precision_)) {
    for (const std::string& name : tensor.names) {
      const auto given = all.find(name);
      if (given == all.end()) continue;
      for (const std::string& alias : tensor.names) {
        (*ranges_)[alias] = static_cast<float>(given->second / kCacheSteps);
        if (!all.contains(alias + "[*]")) ranges_->erase(alias + "[*]");
      }
      unused.erase(name);
      // A plan's record of its options has these too.
      for (const auto& [key, size] : channel_records(all, name)) {
        (*ranges_)[key] = static_cast<float>(size / kCacheSteps);
        unused.erase(key);
      }
    }
  }
  if (unused.empty() || !options_.on_note) return;
  std::vector<std::string> names;
  for (const auto& entry : unused) names.push_back(entry.first);
  options_.on_note(fmt::format(
      "warning: the ranges of {} are not used, since no 8-bit layer reads such a tensor", some_names(names)));
}

void RangeSource::measure(const Graph& graph, const std::vector<TensorInfo>& inputs) {
  const auto is_covered = [&](const RangedTensor& tensor) { return tensor.find_in(*ranges_) != nullptr; };
  const std::vector<RangedTensor> tensors = find_ranged_tensors(graph, precision_);
  if (std::ranges::all_of(tensors, is_covered)) {
    if (!tensors.empty() && !options_.max_error && options_.on_note)
      options_.on_note("warning: the calibration cache has every range, so the samples are not used");
    return;
  }
  const std::unique_ptr<Target> cpu = host_target(options_);
  const auto run = [&](const Graph& source) {
    calibrate(
        source, precision_, inputs, options_,
        [&](Graph probed) { return load_untuned(std::move(probed), *cpu, {}, options_); }, *ranges_);
  };
  std::optional<Graph> unshaped;
  try {
    if (import_unshaped_) unshaped = optimize(import_unshaped_(), options_.disabled_passes);
  } catch (const Error& error) {
    // The model cannot do without its shapes, so the samples must have them.
    if (error.kind() == Error::Kind::kInternal) throw;
  }
  // Fixed shapes can make GEMMs that open ones do not.
  std::set<std::string> offered;
  for (const RangedTensor& tensor :
       unshaped ? find_ranged_tensors(*unshaped, precision_) : std::vector<RangedTensor>())
    offered.insert(tensor.names.begin(), tensor.names.end());
  const bool suffices = std::ranges::all_of(tensors, [&](const RangedTensor& tensor) {
    return std::ranges::any_of(tensor.names, [&](const std::string& name) { return offered.contains(name); });
  });
  run(suffices ? *unshaped : graph);
}

void RangeSource::report_gaps(const Graph& graph, const LayerPrecisions& precisions) const {
  const Quantizer quantizer(graph, *ranges_, precision_);
  const std::string_view type = precision_ == Precision::kFp8 ? "FP8" : "INT8";
  const std::vector<bool> wanted = quantizer.wanted_gemms(precisions);
  std::vector<std::string> skipped;
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (wanted[id] && !quantizer.has_ranges(node))
      skipped.push_back(node.sources.empty() ? node.describe() : node.sources[0]->name);
  }
  const auto total = static_cast<size_t>(std::ranges::count(wanted, true));
  const std::string why =
      options_.samples ? "their inputs are zero in all samples"
      : options_.calibration.cache.empty()
          ? "no range is given for their inputs"
          : fmt::format("'{}' has no range for their inputs", options_.calibration.cache.string());
  if (total > 0 && skipped.size() == total)
    fail_invalid("none of the layers {} can be {}, because {}; calibrate with typical data",
                 some_names(skipped), type, why);
  if (!options_.on_note) return;
  if (total == 0) {
    options_.on_note(
        fmt::format("warning: no layer is {}: that takes a GEMM or a 1-D or 2-D convolution with "
                    "constant weights, outside any loop or branch",
                    type));
  } else if (!skipped.empty()) {
    options_.on_note(fmt::format("warning: {} of {} layers stay in floats, because {}: {}", skipped.size(),
                                 total, why, some_names(skipped)));
  }
}

}  // namespace castiron
