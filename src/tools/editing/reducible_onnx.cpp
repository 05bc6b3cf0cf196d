#include "base/numeric.h"
#include "tools/editing/anonymize.h"
#include "tools/editing/onnx_editor.h"
#include "tools/editing/onnx_file.h"
#include "tools/editing/reducible.h"

namespace castiron {
namespace {

class ReducibleOnnx final : public Reducible {
 public:
  ReducibleOnnx(const std::filesystem::path& path, const ImportOptions& options)
      : source_(path), editor_(path, options, false) {
    for (const onnx::pb::Node* node : editor_.nodes())
      (node->op_type() == "Constant" ? constants_ : nodes_).push_back(node);
  }

  size_t node_count() const override { return nodes_.size(); }

  bool write(std::span<const int> kept, bool anonymous, const std::filesystem::path& path) override {
    std::set<std::string_view> read;
    for (const int node : kept) {
      for (const std::string_view name : onnx::names_read(*nodes_[node])) read.insert(name);
    }
    std::vector<const onnx::pb::Node*> nodes;
    std::ranges::copy_if(constants_, std::back_inserter(nodes),
                         [&](const onnx::pb::Node* each) { return read.contains(each->outputs(0)); });
    for (const int node : kept) nodes.push_back(nodes_[node]);
    std::optional<onnx::pb::Model> model = editor_.part(nodes);
    if (!model) return false;
    if (anonymous) anonymize(*model);
    onnx::write_whole(*std::move(model), path, source_);
    return true;
  }

 private:
  std::filesystem::path source_;
  onnx::Editor editor_;
  std::vector<const onnx::pb::Node*> nodes_, constants_;
};

}  // namespace

std::unique_ptr<Reducible> reducible_onnx(const std::filesystem::path& path, const ImportOptions& options) {
  return std::make_unique<ReducibleOnnx>(path, options);
}

}  // namespace castiron
