#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace castiron {

/// XXH3, 64 bits. Plans store it as their checksum.
uint64_t hash_bytes(std::span<const std::byte> bytes);

/// XXH3, 128 bits, in hexadecimal: a name for content.
std::string content_key(std::span<const std::byte> bytes);
inline std::string content_key(std::string_view text) { return content_key(std::as_bytes(std::span(text))); }

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  uint64_t x = seed * 0x9e3779b97f4a7c15U + 0x632be59bd9b4e019U;
  x = (x ^ x >> 32U) + value;
  x = (x ^ x >> 30U) * 0xbf58476d1ce4e5b9U;
  x = (x ^ x >> 27U) * 0x94d049bb133111ebU;
  return x ^ x >> 31U;
}

}  // namespace castiron
