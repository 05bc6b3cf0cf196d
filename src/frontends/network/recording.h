#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "frontends/import.h"
#include "frontends/lowerings/inputs.h"

namespace castiron {

/// A network as the calls that define it. Ranges of shapes change the graph and are known only at the build,
/// so the calls are played again for each. They are also played at once with unbounded axes, so that a wrong
/// one fails where it is made. Values are numbered in the order that they were added.
class Recording {
 public:
  /// Makes a layer's results from the values so far.
  using Layer = std::function<std::vector<Val>(const std::vector<Val>& values)>;

  /// Each gives the number of its first result.
  size_t add_input(DeclaredInput input);
  size_t add_constant(Tensor tensor);
  size_t add_layer(Source source, Layer layer);
  void add_output(std::string name, size_t value);

  /// The type with unbounded axes.
  TensorType type_of(size_t value) const { return values_.at(value).type(); }
  /// The input and the axis that first had this name.
  std::pair<size_t, int> find_axis(const std::string& name) const;

  Graph import(const ImportOptions& options) const;

 private:
  /// Appends its results to `values`. `inputs` are all those of the network.
  using Step = std::function<void(Builder&, const std::vector<Val>& inputs, std::vector<Val>& values)>;

  size_t add(Step step);

  Graph play(const std::vector<ShapeRange>& shapes, const KnownExtents& known_extents) const;

  std::vector<DeclaredInput> inputs_;
  std::vector<Step> steps_;
  std::vector<std::pair<std::string, size_t>> outputs_;
  std::map<std::string, std::pair<size_t, int>> named_axes_;
  Builder builder_;
  std::vector<Val> values_;
};

}  // namespace castiron
