// An attribute or an input that an importer did not read may change what its node means, for example because
// the format has grown since the importer was written. Such a node is refused.
#pragma once

#include <algorithm>
#include <set>
#include <span>
#include <string>
#include <string_view>

namespace castiron {

/// Attributes that may go unread. Both fields are lists of patterns with `*`, separated by spaces.
struct HarmlessAttributes {
  std::string_view operators, attributes;
};

/// What the importer of an operator has read of one node.
class ReadLog {
 public:
  void add_attribute(std::string_view name) { attributes_.emplace(name); }
  /// An importer that asks for an input knows those before it too.
  void add_input(int position) { known_inputs_ = std::max(known_inputs_, position + 1); }

  /// Refuses an attribute of the node that was not read, unless `harmless` lists it.
  void check_attribute(std::string_view op, std::string_view name,
                       std::span<const HarmlessAttributes> harmless) const;
  /// Refuses an input of the node that lies beyond those that the importer knows.
  void check_input(int position, std::string_view name) const;

 private:
  std::set<std::string, std::less<>> attributes_;
  int known_inputs_ = 0;
};

}  // namespace castiron
