#pragma once

#include <functional>
#include <vector>

#include "precision/layers.h"
#include "precision/ranges.h"

namespace castiron {

/// Gets the ranges for 8 bits from the cache and the samples, once for all variants of a plan.
class RangeSource {
 public:
  /// `import_unshaped` gives the model with its dynamic axes left open, so that samples need not have the
  /// plan's shapes. It may be empty.
  RangeSource(const CompileOptions& options, std::function<Graph()> import_unshaped);

  /// The ranges for an optimized graph with these inputs. Tells which layers lack one, and fails if all do.
  const Ranges& ranges_for(const Graph& graph, const std::vector<TensorInfo>& inputs,
                           const LayerPrecisions& precisions);

  /// The largest magnitudes of the tensors that the graphs have needed so far, as Calibration::ranges takes
  /// them.
  const std::map<std::string, double>& used() const { return used_; }

 private:
  void add_given(const Graph& graph);
  void measure(const Graph& graph, const std::vector<TensorInfo>& inputs);
  void report_gaps(const Graph& graph, const LayerPrecisions& precisions) const;

  const CompileOptions& options_;
  std::function<Graph()> import_unshaped_;
  Precision precision_ = Precision::kInt8;
  std::optional<Ranges> ranges_;
  std::map<std::string, double> used_;
};

}  // namespace castiron
