// A model as its file states it, whether or not it can be imported.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "frontends/import.h"

namespace castiron {

struct ListedNode {
  std::string name, op_type;
  std::vector<std::string> inputs, outputs;
  std::vector<std::pair<std::string, std::string>> attributes;  ///< Long values are summarised.
};

struct ListedPort {
  std::string name, type;
};

struct Listing {
  std::string format;
  std::map<std::string, int64_t> opsets;
  std::vector<ListedPort> inputs, outputs;
  /// Those of subgraphs and functions too.
  std::vector<ListedNode> nodes;

  std::map<std::string, int64_t> operator_counts() const;
  /// The node names that occur more than once, with how often.
  std::map<std::string, int64_t> repeated_names() const;
};

/// `options` choose the graph of a SavedModel.
Listing list_model(const std::filesystem::path& path, const ImportOptions& options = {});

}  // namespace castiron
