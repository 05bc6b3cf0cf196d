// Finding a graph's inputs and outputs where the user does not name them.
#pragma once

#include "frontends/lowerings/inputs.h"
#include "frontends/tensorflow/model.h"

namespace castiron::tensorflow {

/// The tensors that data enters by: placeholders without a default, and what iterators and queues give.
std::vector<std::string> find_sources(const Model& model);

/// Whether the node of a GraphDef is an input even if nothing uses it.
bool is_declared_input(const pb::Node& node);

/// The tensors that nothing reads, other than those of savers, summaries and checks. If the graph also
/// trains, several are an error that lists them.
std::vector<std::string> find_sinks(const Model& model);

/// The format's number for the type of a source or a constant, or 0 if the graph does not state it.
int stated_type(const Model& model, const TensorName& tensor);
/// None if even the rank is unknown.
std::optional<std::vector<DeclaredAxis>> stated_axes(const Model& model, const TensorName& tensor);

}  // namespace castiron::tensorflow
