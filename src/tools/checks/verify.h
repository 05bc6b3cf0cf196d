// Checks a plan's results, and finds where wrong ones begin.
#pragma once

#include "frontends/import.h"
#include "tools/files/feeds.h"

namespace castiron {

struct TensorCheck {
  std::string name;
  double error = 0;  ///< See relative_error().
  std::string remark;
};

struct Divergence {
  Source node;
  TensorCheck result;
};

struct Verdict {
  std::string reference;
  double tolerance = 0;
  std::vector<TensorCheck> outputs;
  /// The first node with a wrong result. If outputs are wrong and there is none, `remark` says why.
  std::optional<Divergence> first;
  std::string remark;

  bool passes() const {
    return std::ranges::all_of(outputs, [&](const TensorCheck& each) { return each.error <= tolerance; });
  }
};

struct VerifyOptions {
  /// May be empty if there are saved outputs. Parts of it are compiled with `compile`.
  std::filesystem::path model;
  CompileOptions compile;
  /// Saved outputs, in place of the reference's. With a model they may include inner tensors.
  std::vector<NamedFile> expected;
  /// By default it follows from the precision.
  std::optional<double> tolerance;
  /// The engine's seed, with which the reference draws its random numbers too.
  uint64_t seed = 0;
};

/// The engine must have had no context yet, since each context draws other random numbers. `fed` may hold
/// states.
Verdict verify_engine(const Engine& engine, const NamedTensors& fed, const VerifyOptions& options);

/// `options` without the patterns that match no node or port of this part of a model.
CompileOptions for_part(CompileOptions options, const Graph& graph);

}  // namespace castiron
