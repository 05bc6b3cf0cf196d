// The entry points of libFuzzer, which passes over the first argument, --reader=NAME.
#include <algorithm>

#include "fuzz/readers.h"

namespace {

const castiron::fuzz::Reader* chosen = nullptr;

}  // namespace

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

[[gnu::visibility("default")]] int LLVMFuzzerInitialize(const int* count, char*** words) {
  const std::string_view first = *count > 1 ? (*words)[1] : "";
  chosen = &castiron::fuzz::reader_named(first.substr(first.find('=') + 1));
  return 0;
}

[[gnu::visibility("default")]] size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                                              unsigned seed) {
  castiron::fuzz::Random random(seed);
  std::string input(data, data + size);
  castiron::fuzz::mutate(*chosen, input, random);
  if (input.size() > capacity || seed % 8 == 0) return LLVMFuzzerMutate(data, size, capacity);
  std::ranges::copy(input, data);
  return input.size();
}

[[gnu::visibility("default")]] int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  castiron::fuzz::read(*chosen, {reinterpret_cast<const char*>(data), size});
  return 0;
}
}
