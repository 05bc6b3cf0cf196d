// An ExportedProgram as torch.export.save writes it, in JSON.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace castiron::pytorch {

/// An extent or a stride.
struct Size {
  /// Its value for the example inputs; -1 if it depends on data.
  int64_t example = -1;
  /// In sympy's notation; empty if it is fixed.
  std::string formula;
};

struct StatedTensor {
  /// PyTorch's name for the element type, or for a sparse layout.
  std::string type_name;
  /// None if a plan cannot hold it.
  std::optional<DType> dtype;
  std::vector<Size> sizes, strides;
  Size offset;
};

struct FxGraph;

/// An argument of a node, or the name of a result.
struct Argument {
  enum class Kind : uint8_t { kNone, kName, kInteger, kBool, kReal, kText, kList, kGraph };

  Kind kind = Kind::kNone;
  /// For kName and kText. What no operator reads, such as a device, is the text of its kind.
  std::string text;
  int64_t integer = 0;
  double real = 0;
  std::vector<Argument> items;
  std::shared_ptr<const FxGraph> graph;
};

/// The names in some arguments, at any depth of lists.
std::vector<std::string> names_in(const std::vector<Argument>& arguments);

struct FxNode {
  /// The operator without its overload, such as "aten.add_", and the node's name after its module's.
  Source source;
  /// For each input. Those of higher-order operators are empty.
  std::vector<std::string> keywords;
  std::vector<Argument> inputs, outputs;
};

struct FxGraph {
  std::vector<Argument> inputs, outputs;
  std::vector<FxNode> nodes;
  std::map<std::string, StatedTensor> tensors;
  std::map<std::string, Size> integers;
  /// The kind of each value that is a number: kInteger, kBool or kReal.
  std::map<std::string, Argument::Kind> numbers;
};

/// What an input or an output of the graph is to the module.
struct Role {
  enum class Kind : uint8_t { kUser, kWeight, kOther };

  Kind kind = Kind::kOther;
  /// The weight's name in the module, or the input's in the graph. An output that has one is a new value of
  /// that.
  std::string target;
};

struct Program {
  FxGraph graph;
  std::vector<Role> inputs, outputs;
  /// The names of forward()'s parameters.
  std::vector<std::string> parameters;
  std::map<std::string, Interval> symbol_ranges;
  /// Python expressions on the inputs' sizes. The graph is right only where they hold.
  std::vector<std::string> guards;
};

Program parse_program(std::string_view json);

/// Where an archive keeps a weight.
struct Payload {
  std::string file;
  /// None for a pickle.
  std::optional<StatedTensor> tensor;
};

std::map<std::string, Payload> parse_payloads(std::string_view json);

}  // namespace castiron::pytorch
