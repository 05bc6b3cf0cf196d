#include "compiler/assembly/sections.h"

#include <algorithm>
#include <cstring>

#include "base/hash.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron {

int Sections::add(const Tensor& content) {
  constexpr uintptr_t kAlignment = 64;
  const uint64_t hash = hash_bytes(bytes_of(content));
  for (auto [each, end] = by_hash_.equal_range(hash); each != end; ++each) {
    const Tensor& known = sections_[each->second];
    if (known.byte_size() == content.byte_size() &&
        (content.size() == 0 || std::memcmp(known.data(), content.data(), content.byte_size()) == 0)) {
      return each->second;
    }
  }
  const bool aligned = reinterpret_cast<uintptr_t>(content.data()) % kAlignment == 0;
  sections_.push_back(aligned ? content
                              : strided_copy(content, content.shape(), dense_strides(content.shape())));
  return by_hash_.emplace(hash, count_of(sections_) - 1)->second;
}

void Sections::truncate(size_t count) {
  sections_.resize(count);
  std::erase_if(by_hash_, [&](const auto& entry) { return entry.second >= count_of(sections_); });
}

}  // namespace castiron
