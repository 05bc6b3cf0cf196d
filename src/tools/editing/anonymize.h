// Takes out of a model all that is its owner's, and leaves its structure.
#pragma once

#include <map>
#include <string>

#include "castiron/tensor.h"

namespace castiron {

namespace onnx::pb {
class Model;
}
namespace tensorflow::pb {
class Graph;
}

/// Names, weights, metadata and free text are replaced. What stays is the operators' types, their numeric and
/// standard attributes, shapes, short lists of integers, and the scales of a Resize.
void anonymize(onnx::pb::Model& model);
void anonymize(tensorflow::pb::Graph& graph);

/// Gives each text a number. The empty text stays empty.
class Renamer {
 public:
  std::string operator()(const std::string& text) {
    return text.empty() ? text
                        : "n" + std::to_string(numbers_.try_emplace(text, numbers_.size()).first->second);
  }

 private:
  std::map<std::string, size_t> numbers_;
};

/// Random elements that keep only the sign and the power of two of the largest. Axes, pads and the like are
/// left as they are.
Tensor scrambled(const Tensor& tensor);

}  // namespace castiron
