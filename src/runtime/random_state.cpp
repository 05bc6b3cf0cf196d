#include "runtime/random_state.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "base/fork.h"
#include "base/hash.h"

namespace castiron {
namespace {

// Spreads neighbouring numbers far apart, so that counters which start at two of them never meet. 0 stays 0.
uint64_t scatter(uint64_t number) { return hash_combine(0, number) - hash_combine(0, 0); }

bool draws(const fb::VariantT* variant) {
  return std::ranges::count(variant->allocations, fb::Storage::RandomState, &fb::Allocation::storage) > 0;
}

}  // namespace

RandomState::RandomState(const detail::EngineState& engine) : engine_(engine) {
  if (std::ranges::none_of(engine.variants(), draws)) return;
  data_ = memory_.reserve(engine.allocator(), kRandomStateBytes, engine.memory());
  start();
}

void RandomState::renew_after_fork() {
  if (data_ != nullptr && generation_ != fork_generation() && !engine_.seed()) start();
}

void RandomState::start() {
  generation_ = fork_generation();
  std::random_device entropy;
  const uint64_t seed = engine_.seed().value_or(std::uniform_int_distribution<uint64_t>()(entropy));
  const uint64_t context = engine_.next_context_number();
  const std::array<uint64_t, 2> counters{scatter(scatter(seed) + context), scatter(context)};
  static_assert(sizeof(counters) == kRandomStateBytes);
  if (engine_.cuda_device()) {
    cuda::copy_async(data_, counters.data(), sizeof(counters), nullptr);
    cuda::synchronize(nullptr);
  } else {
    std::memcpy(data_, counters.data(), sizeof(counters));
  }
}

}  // namespace castiron
