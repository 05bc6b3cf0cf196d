#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "castiron_onnx.pb.h"
#include "ir/graph.h"

namespace castiron::onnx {

using Nodes = google::protobuf::RepeatedPtrField<pb::Node>;
using Names = std::vector<std::string_view>;

/// A node without a name goes by its first output.
Source source_of(const pb::Node& node);

Names names_of(const google::protobuf::RepeatedPtrField<pb::ValueInfo>& infos);

/// The names that a node reads, with those that its subgraphs take from outside.
Names names_read(const pb::Node& node);

/// The nodes that `wanted` need, each after those that it reads, and otherwise in the file's order. The
/// search stops at `given` names, and at names that no node produces.
std::vector<const pb::Node*> schedule(const Nodes& nodes, const Names& wanted, const Names& given = {});

}  // namespace castiron::onnx
