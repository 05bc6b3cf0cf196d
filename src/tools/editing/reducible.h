#pragma once

#include <memory>

#include "frontends/import.h"

namespace castiron {

/// A model from which nodes can be taken away. Constants do not count as nodes; they follow their readers.
class Reducible {
 public:
  Reducible() = default;
  Reducible(const Reducible&) = delete;
  Reducible& operator=(const Reducible&) = delete;
  virtual ~Reducible() = default;

  virtual size_t node_count() const = 0;

  /// Writes the model of just these nodes, which are ascending. What they read of the others becomes an
  /// input. Gives false if the type of such an input is unknown.
  virtual bool write(std::span<const int> kept, bool anonymous, const std::filesystem::path& path) = 0;
};

/// The options cut the model first, and fix its shapes.
std::unique_ptr<Reducible> reducible_onnx(const std::filesystem::path& path, const ImportOptions& options);
std::unique_ptr<Reducible> reducible_graph_def(const std::filesystem::path& path,
                                               const ImportOptions& options);

}  // namespace castiron
