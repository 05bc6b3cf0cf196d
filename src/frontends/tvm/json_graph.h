// TVM's JSON graph for external runtimes, as plain structs.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/unread.h"
#include "ir/graph.h"

namespace castiron::tvm {

/// One result of a node.
struct Entry {
  size_t node = 0;
  size_t index = 0;
};

/// A result's type as the file states it.
struct StatedType {
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;  ///< -1 is a dynamic extent.
};

/// The attributes of a node, whichever way they were encoded. Each is a list of texts, and TVM's None is an
/// empty list.
class Attributes {
 public:
  void set(const std::string& name, std::vector<std::string> items) { items_[name] = std::move(items); }

  const std::map<std::string, std::vector<std::string>>& all() const { return items_; }
  /// Whether the node lists the attribute, even as None.
  bool mentions(const std::string& name) const { return items_.contains(name); }
  bool has(const std::string& name) const { return mentions(name) && !items_.at(name).empty(); }

  // With no fallback, the attribute must be there.
  std::string text(const std::string& name, std::optional<std::string> fallback = {}) const;
  int64_t integer(const std::string& name, std::optional<int64_t> fallback = {}) const;
  double real(const std::string& name, std::optional<double> fallback = {}) const;
  bool flag(const std::string& name, bool fallback = false) const { return integer(name, fallback) != 0; }

  /// Empty if the attribute is None or absent.
  std::vector<int64_t> integers(const std::string& name) const;
  /// Exactly `count` values. A single one is repeated.
  std::vector<int64_t> integers(const std::string& name, size_t count,
                                std::optional<int64_t> fallback = {}) const;

  /// Refuses an attribute that has a value but was not read, unless `harmless` lists it.
  void check_all_read(std::string_view op, std::span<const HarmlessAttributes> harmless) const;

 private:
  std::map<std::string, std::vector<std::string>> items_;
  mutable ReadLog read_;
};

struct JsonNode {
  enum class Kind : uint8_t { kInput, kConstant, kKernel };

  Kind kind = Kind::kInput;
  std::string name;  ///< For a kernel, its operator without the prefix "tensorrt.".
  /// Kernels have no names of their own, so they go by their place in the list of nodes.
  Source source;
  std::vector<Entry> inputs;
  std::vector<StatedType> results;
  Attributes attributes;
};

/// Every entry exists, and a node's inputs come before it.
struct JsonGraph {
  std::vector<JsonNode> nodes;
  std::vector<Entry> heads;
  /// Whether attributes were encoded as strings, as they are up to TVM 0.23.
  bool has_string_encoding = false;
};

/// Whether the content starts as a JSON object does.
bool starts_like_json(std::string_view content);

JsonGraph parse_graph(std::string_view content, const std::filesystem::path& path);

}  // namespace castiron::tvm
