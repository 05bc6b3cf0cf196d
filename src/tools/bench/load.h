// Inferences as a server runs them: as fast as they go, on several streams, with their transfers.
#pragma once

#include <vector>

#include "tools/bench/benchmark.h"

namespace castiron {

struct LoadOptions {
  int streams = 1;  ///< Contexts that work at once. On the CPU each has a thread.
  /// Whether each inference copies its inputs from pinned memory to the GPU, and its outputs back.
  bool transfers = false;
  size_t fewest_queries = 3;  ///< On each stream.
};

/// In milliseconds since the end of the warm-up.
struct Period {
  double start = 0, length = 0;

  double end() const { return start + length; }
};

/// One inference. `enqueue` is the host's time to start it.
struct Query {
  Period enqueue, upload, compute, download;

  double latency() const { return upload.length + compute.length + download.length; }
};

struct LoadResult {
  LoadOptions options;
  std::vector<Query> queries;  ///< In the order of their starts.

  double wall_ms() const;
  double per_second() const { return 1000 * static_cast<double>(queries.size()) / wall_ms(); }
  std::vector<double> lengths(Period Query::* phase) const;
  std::vector<double> latencies() const;
};

/// On a GPU each stream has two inferences in flight, so that one's transfers overlap the other's kernels.
LoadResult run_load(const Engine& engine, const NamedTensors& inputs, const BenchmarkOptions& timing,
                    const LoadOptions& options);

}  // namespace castiron
