#include <chrono>
#include <limits>
#include <vector>

#include "runtime/cpu/instruction_sets.h"
#include "runtime/cpu/processor.h"
#include "runtime/cpu/thread_pool.h"
#include "tools/bench/peaks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tools/bench/cpu_peaks.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

// Both leave their result in `data`, so that the work cannot be left out. This one gives its operation count.
double multiply_and_add(float* data) {
  constexpr int kRounds = 1 << 18;
  // Enough to hide the latency, in processors with two such units (x86) or four (Arm).
  constexpr int kChains = HWY_ARCH_ARM_A64 ? 24 : 12;
  const hn::ScalableTag<float> tag;
  const Floats factor = splat(data[0]);
  Floats chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = splat(data[i]);
  for (int round = 0; round < kRounds; ++round) {
    // NEON's instruction overwrites its addend, so any other form would need a copy of that for each step.
    CASTIRON_UNROLLED for (Floats& chain : chains) {
      chain = HWY_ARCH_ARM_A64 ? hn::MulAdd(factor, factor, chain) : hn::MulAdd(chain, factor, factor);
    }
  }
  for (int i = 1; i < kChains; ++i) chains[0] += chains[i];
  data[kChains] = hn::GetLane(chains[0]);
  return 2.0 * kRounds * kChains * static_cast<double>(hn::Lanes(tag));
}

// Several streams at once keep more loads in flight than one.
void read_through(float* data, size_t count) {
  const hn::ScalableTag<float> tag;
  const size_t quarter = count / 4;
  Floats sum = hn::Zero(tag);
  for (const float* at = data; at < data + quarter; at += hn::Lanes(tag)) {
    sum += (hn::LoadU(tag, at) + hn::LoadU(tag, at + quarter)) +
           (hn::LoadU(tag, at + 2 * quarter) + hn::LoadU(tag, at + 3 * quarter));
  }
  data[quarter] = hn::GetLane(hn::Min(sum, splat(1)));
}

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {
namespace {

HWY_EXPORT(multiply_and_add);
HWY_EXPORT(read_through);

// The seconds of the fastest of several rounds of `count` tasks.
template <class Task>
double fastest(ThreadPool& pool, int rounds, int64_t count, const Task& task) {
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < rounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    pool.run(count, [&](Tasks& tasks) {
      while (const std::optional<int64_t> index = tasks.next()) task(*index);
    });
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

Peaks measure(int threads) {
  constexpr size_t kBlock = size_t{1} << 16U;
  const int64_t blocks = std::max(512, threads);
  std::vector<float> data(blocks * kBlock, 0.5F);
  ThreadPool pool(threads);
  std::atomic<double> each = 0;
  const double arithmetic = fastest(pool, 40, threads, [&](int64_t index) {
    each = HWY_DYNAMIC_DISPATCH(multiply_and_add)(&data[index * kBlock]);
  });
  const double reading = fastest(pool, 5, blocks, [&](int64_t index) {
    HWY_DYNAMIC_DISPATCH(read_through)(&data[index * kBlock], kBlock);
  });
  const double floats = each * threads / arithmetic;
  // An instruction takes at most four times as many bytes as floats, or eight times with i8mm.
  const int int8_ratio = instruction_set() == InstructionSet::kI8mm ? 8 : 4;
  return {static_cast<double>(data.size() * sizeof(float)) / reading,
          {{"fp32", floats}, {"int8", int8_ratio * floats}}};
}

}  // namespace
}  // namespace castiron::cpu

castiron::Peaks castiron::cpu_peaks(int threads) { return cpu::measure(threads); }
#endif
