#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "castiron/compiler.h"
#include "ir/builder.h"

namespace castiron {

/// A node that no importer knows, offered to the plugins.
struct CustomNode {
  std::string domain, op_type;
  std::vector<std::pair<std::string, Tensor>> attributes;  ///< As in op::Custom.
  std::vector<Val> inputs;
  int output_count = 0;
};

/// The custom operators at hand.
struct CustomOperators {
  std::function<bool(const std::string& domain, const std::string& op_type)> has;
  std::function<std::vector<Val>(Builder&, const CustomNode&)> add;
};

struct ImportOptions {
  /// At most one for each input.
  std::vector<ShapeRange> shapes;
  /// Tensors at which to cut the graph.
  std::vector<std::string> inputs, outputs;
  std::optional<CustomOperators> custom_operators;
  /// Receives warnings. May be empty.
  std::function<void(const std::string&)> on_note;
  /// As in CompileOptions.
  std::vector<std::pair<std::string, std::string>> constants;
  std::string signature;
  std::vector<std::string> tags;
  /// Receives each node that cannot be imported. An ONNX or PyTorch import then goes on without it, and
  /// without what needs its results unless the model states their types. A node may be reported twice.
  std::function<void(const Source&, const std::string& reason)> on_fault;
  /// Receives the inputs and results of an ONNX model's main graph, in order. The last report of a name
  /// holds.
  std::function<void(const std::string& name, Val)> on_tensor;
  /// As in CompileOptions.
  std::filesystem::path external_data;
  /// The model, if it is in memory. Its path is then only a name for messages.
  std::shared_ptr<const MappedFile> content;
  /// An ONNX model's external data that is in memory, by its location.
  std::map<std::string, std::shared_ptr<const MappedFile>> external_contents;
  /// Receives what the model says of itself; see Plan::properties().
  std::function<void(const std::string& key, const std::string& value)> on_property;
  /// Receives each constant that has a name in the model, and gives the one to use. A constant that is not
  /// `is_learned` is a number in a formula.
  std::function<Weight(const Weight&, bool is_learned)> on_weight;

  /// What `on_weight` makes of a constant. Unless the model says that it `is_parameter`, a scalar is none.
  Weight named(Weight weight, const std::string& name, bool is_parameter = false) const {
    if (!on_weight) return weight;
    weight.set_name(name);
    return on_weight(weight, is_parameter || !weight.shape().empty());
  }

  std::shared_ptr<const MappedFile> open(const std::filesystem::path& model) const {
    return content ? content : MappedFile::open(model, "model");
  }

  /// Where the model would lie if it were beside its other files; empty if nothing says.
  std::filesystem::path beside_weights(const std::filesystem::path& model) const {
    if (!external_data.empty()) return external_data / model.filename();
    return content ? std::filesystem::path() : model;
  }
};

/// The path of a model that has none.
constexpr const char* kModelInMemory = "(in memory)";

enum class ModelFormat : uint8_t { kOnnx, kTensorFlow, kTvm, kPytorch };

/// Told from the content. A file that is known to be something else is refused.
ModelFormat format_of_model(const std::filesystem::path& path, const ImportOptions& options = {});

/// `options` with the precision and the workspace that the model asks for, where they state none.
CompileOptions with_model_defaults(const std::filesystem::path& path, const ImportOptions& import,
                                   CompileOptions options);

/// The other names that a graph's inputs and outputs answer to.
struct Aliases {
  std::map<std::string, std::vector<std::string>> inputs, outputs;
};

/// Reads a model, whose format is told from its content. Each extent of the graph's inputs is a constant or a
/// plain symbol. Declared inputs that nothing uses are inputs all the same, unless a cut makes them needless.
Graph import_model(const std::filesystem::path& path, const ImportOptions& options,
                   Aliases* aliases = nullptr);

}  // namespace castiron
