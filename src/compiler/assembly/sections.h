#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include <map>
#include "castiron/tensor.h"

namespace castiron {

/// Collects a plan's weights and machine code, storing equal bytes once.
class Sections {
 public:
  explicit Sections(std::vector<Tensor>& sections) : sections_(sections) {}

  int add(const Tensor& content);

  const std::vector<Tensor>& contents() const { return sections_; }
  /// Forgets all but the first `count`.
  void truncate(size_t count);

 private:
  std::vector<Tensor>& sections_;
  std::unordered_multimap<uint64_t, int> by_hash_;
  std::map<std::pair<const std::byte*, size_t>, int> by_address_;
};

}  // namespace castiron
