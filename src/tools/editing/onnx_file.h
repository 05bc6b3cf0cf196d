// ONNX files as messages that can be edited.
#pragma once

#include <filesystem>
#include <functional>

#include "castiron_onnx.pb.h"

namespace castiron::onnx {

/// With external weights taken in.
pb::Model read_whole(const std::filesystem::path& path);

/// Weights that would take the file past 2 GB go to the same path with .data appended, unless that
/// is a file of the model at `source`.
void write_whole(pb::Model model, const std::filesystem::path& path, const std::filesystem::path& source);

/// Makes write_whole()'s refusal before the work, if the source is large enough to need a file of weights.
void check_room_for_weights(const std::filesystem::path& path, const std::filesystem::path& source);

/// Calls `visit` for the main graph and then for each subgraph, those in functions too.
void for_each_graph(pb::Model& model, const std::function<void(pb::Graph&)>& visit);
void for_each_node(pb::Model& model, const std::function<void(pb::Node&)>& visit);
void for_each_tensor(pb::Model& model, const std::function<void(pb::Tensor&)>& visit);

}  // namespace castiron::onnx
