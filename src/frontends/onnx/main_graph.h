// One import of the main graph: its inputs, its outputs, and the user's cuts.
#pragma once

#include "frontends/lowerings/inputs.h"
#include "frontends/onnx/model.h"
#include "frontends/onnx/schedule.h"

namespace castiron::onnx {

/// An input's name, and one of its axes.
using InputAxis = std::pair<std::string, int>;

/// What earlier imports of a model have shown.
struct Findings {
  bool has_defaults = false;
  KnownExtents known_extents;
  /// DeclaredAxis::group.
  std::map<InputAxis, int> groups;
};

/// The tensors at which the plan starts besides the model's inputs, and those that it gives.
struct Cuts {
  Names inputs, outputs;
};

struct Imported {
  Graph graph;
  /// Whether ImportOptions::on_fault was called.
  bool has_faults = false;
};

Imported import_main_graph(Model& model, const Cuts& cuts, const Findings& findings);

/// Imports no further than is needed to tell which of these axes are tied. Gives AxisTies::groups().
std::vector<int> find_ties(Model& model, const Cuts& cuts, const Findings& findings,
                           const std::vector<InputAxis>& axes);

}  // namespace castiron::onnx
