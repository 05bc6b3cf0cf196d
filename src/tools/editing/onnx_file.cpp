#include "tools/editing/onnx_file.h"

#include <climits>

#include "base/text_file.h"
#include "compiler/build_files.h"
#include "frontends/model_files.h"
#include "frontends/onnx/model.h"

namespace castiron::onnx {
namespace {

void for_each_subgraph(Nodes& nodes, const std::function<void(pb::Graph&)>& visit) {
  for (pb::Node& node : nodes) {
    for (pb::Attribute& attribute : *node.mutable_attributes()) {
      if (!attribute.has_graph()) continue;
      visit(*attribute.mutable_graph());
      for_each_subgraph(*attribute.mutable_graph()->mutable_nodes(), visit);
    }
  }
}

std::filesystem::path checked_weights_path(const std::filesystem::path& path,
                                           const std::filesystem::path& source) {
  std::filesystem::path weights = path.string() + ".data";
  Destinations destinations;
  destinations.reserve(path, "the new model");
  destinations.reserve(weights, fmt::format("the weights of '{}'", path.string()));
  protect_model(destinations, source);
  return weights;
}

}  // namespace

void for_each_graph(pb::Model& model, const std::function<void(pb::Graph&)>& visit) {
  visit(*model.mutable_graph());
  for_each_subgraph(*model.mutable_graph()->mutable_nodes(), visit);
  for (pb::Function& function : *model.mutable_functions())
    for_each_subgraph(*function.mutable_nodes(), visit);
}

void for_each_node(pb::Model& model, const std::function<void(pb::Node&)>& visit) {
  for_each_graph(model, [&](pb::Graph& graph) { std::ranges::for_each(*graph.mutable_nodes(), visit); });
  for (pb::Function& function : *model.mutable_functions())
    std::ranges::for_each(*function.mutable_nodes(), visit);
}

void for_each_tensor(pb::Model& model, const std::function<void(pb::Tensor&)>& visit) {
  const auto visit_attributes = [&](google::protobuf::RepeatedPtrField<pb::Attribute>& attributes) {
    for (pb::Attribute& attribute : attributes) {
      if (attribute.has_tensor()) visit(*attribute.mutable_tensor());
      if (attribute.has_sparse_tensor()) visit(*attribute.mutable_sparse_tensor()->mutable_values());
    }
  };
  for_each_graph(model, [&](pb::Graph& graph) {
    std::ranges::for_each(*graph.mutable_initializers(), visit);
    for (pb::SparseTensor& sparse : *graph.mutable_sparse_initializers()) visit(*sparse.mutable_values());
  });
  for_each_node(model, [&](pb::Node& node) { visit_attributes(*node.mutable_attributes()); });
  for (pb::Function& function : *model.mutable_functions()) visit_attributes(*function.mutable_defaults());
}

pb::Model read_whole(const std::filesystem::path& path) {
  pb::Model model = parse_model(*MappedFile::open(path, "model"), path);
  Weights weights(path);
  for_each_tensor(model, [&](pb::Tensor& tensor) {
    if (!tensor.is_external()) return;
    const Tensor bytes = weights.external_bytes(tensor);
    tensor.set_raw(bytes.data(), bytes.byte_size());
    tensor.clear_external();
    tensor.clear_is_external();
  });
  return model;
}

void check_room_for_weights(const std::filesystem::path& path, const std::filesystem::path& source) {
  if (std::error_code absent; !std::filesystem::exists(path.string() + ".data", absent)) return;
  uintmax_t bytes = std::filesystem::file_size(source);
  for (const std::filesystem::path& part : parts_of_model(source)) {
    if (std::error_code absent; std::filesystem::is_regular_file(part, absent))
      bytes += std::filesystem::file_size(part);
  }
  if (bytes > INT_MAX) checked_weights_path(path, source);
}

void write_whole(pb::Model model, const std::filesystem::path& path, const std::filesystem::path& source) {
  constexpr size_t kPage = 4096;
  if (model.ByteSizeLong() > INT_MAX) {
    const std::filesystem::path weights = checked_weights_path(path, source);
    AtomicFile data(weights);
    size_t offset = 0;
    for_each_tensor(model, [&](pb::Tensor& tensor) {
      if (tensor.raw().size() < kPage) return;
      const std::unique_ptr<std::string> bytes(tensor.release_raw());
      for (const auto& [key, value] : {std::pair{"location", weights.filename().string()},
                                       {"offset", std::to_string(offset)},
                                       {"length", std::to_string(bytes->size())}}) {
        pb::Tensor::Entry& entry = *tensor.add_external();
        entry.set_key(key);
        entry.set_value(value);
      }
      tensor.set_is_external(true);
      const std::string padding(-bytes->size() % kPage, '\0');
      data.write(*bytes);
      data.write(padding);
      offset += bytes->size() + padding.size();
    });
    data.commit();
  }
  write_text(path, model.SerializeAsString());
}

}  // namespace castiron::onnx
