#include "compiler/assembly/sections.h"

#include <algorithm>
#include <cstring>

#include "base/hash.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron {

int Sections::add(const Tensor& content) {
  // Steps that share their weights pass the very same tensor, which need not be read again.
  const auto same = by_address_.find({content.data(), content.byte_size()});
  if (same != by_address_.end()) return same->second;
  const uint64_t hash = hash_bytes(bytes_of(content));
  for (auto [each, end] = by_hash_.equal_range(hash); each != end; ++each) {
    const Tensor& known = sections_[each->second];
    if (known.byte_size() == content.byte_size() &&
        (content.size() == 0 || std::memcmp(known.data(), content.data(), content.byte_size()) == 0)) {
      return each->second;
    }
  }
  const int section = append(content);
  by_address_.emplace(std::pair(sections_.back().data(), content.byte_size()), section);
  return by_hash_.emplace(hash, section)->second;
}

int Sections::add(const Tensor& content, const Recipe& recipe) {
  const auto [entry, is_new] = by_recipe_.try_emplace(recipe.key(), count_of(sections_));
  if (is_new) recipes_.emplace(append(content), recipe);
  return entry->second;
}

int Sections::append(const Tensor& content) {
  constexpr uintptr_t kAlignment = 64;
  const bool aligned = reinterpret_cast<uintptr_t>(content.data()) % kAlignment == 0;
  sections_.push_back(aligned ? content
                              : strided_copy(content, content.shape(), dense_strides(content.shape())));
  return count_of(sections_) - 1;
}

void Sections::truncate(size_t count) {
  sections_.resize(count);
  const auto is_dropped = [&](const auto& entry) { return entry.second >= count_of(sections_); };
  std::erase_if(by_hash_, is_dropped);
  std::erase_if(by_address_, is_dropped);
  std::erase_if(by_recipe_, is_dropped);
  recipes_.erase(recipes_.lower_bound(count_of(sections_)), recipes_.end());
}

}  // namespace castiron
