// Checks the user's samples, and regroups them into batches that a plan takes.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "castiron/compiler.h"
#include "ir/graph.h"

namespace castiron {

using Tensors = std::map<std::string, Tensor>;

/// The inputs for one run.
struct Feed {
  Tensors inputs;
  std::string origin;
  /// Below 1 if samples are repeated to fill the batch.
  double weight = 1;
};

struct FeedOptions {
  /// What the iterator is told of the inputs.
  std::vector<TensorInfo> offered;
  /// The samples in each run, as far as the plan allows it.
  int64_t batch = 1;
  /// The name of the progress.
  std::string phase;
  /// Whether to leave out samples of another shape than the plan takes, unless that is all of them.
  bool skips_misfits = false;
};

/// Whether axis 0 of every input counts samples.
bool is_batched(const std::vector<TensorInfo>& inputs);

/// The graph's inputs, as an engine would describe them.
std::vector<TensorInfo> describe_inputs(const Graph& graph,
                                        const std::map<std::string, std::vector<std::string>>& aliases);

/// Passes over `options.samples` once, until `visit` gives false. An Error from `visit` is told with the
/// origin. Holds one of the user's batches and one feed at a time.
void for_each_feed(const CompileOptions& options, const std::vector<TensorInfo>& inputs,
                   const FeedOptions& how, const std::function<bool(const Feed&)>& visit);

}  // namespace castiron
