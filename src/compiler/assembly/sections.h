#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "base/recipe.h"

namespace castiron {

/// Collects a plan's weights and machine code, storing equal bytes once.
class Sections {
 public:
  explicit Sections(std::vector<Tensor>& sections) : sections_(sections) {}

  int add(const Tensor& content);
  /// For content that a refit may change. It shares a section only with that of an equal recipe.
  int add(const Tensor& content, const Recipe& recipe);

  /// By their sections.
  const std::map<int, Recipe>& recipes() const { return recipes_; }
  const std::vector<Tensor>& contents() const { return sections_; }
  /// Forgets all but the first `count`.
  void truncate(size_t count);

 private:
  int append(const Tensor& content);

  std::vector<Tensor>& sections_;
  std::map<int, Recipe> recipes_;
  std::unordered_map<uint64_t, int> by_recipe_;
  std::unordered_multimap<uint64_t, int> by_hash_;
  std::map<std::pair<const std::byte*, size_t>, int> by_address_;
};

}  // namespace castiron
