// TopK and Nms: the kernels that pick elements.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/cpu/loading.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/sizes.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

// An unsigned number that sorts as `value` does, with NaN last and the two zeros equal.
template <class T>
uint64_t sort_key(T value) {
  constexpr uint64_t kSign = uint64_t{1} << 63U;
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? kSign : 0);
  } else {
    const auto number = convert<double>(value);
    if (std::isnan(number)) return ~uint64_t{0};
    const auto bits = std::bit_cast<uint64_t>(number);
    return number < 0 ? ~bits : bits | kSign;
  }
}

class TopKKernel final : public Kernel {
 public:
  TopKKernel(DType dtype, bool largest) : dtype_(dtype), largest_(largest) {}

  size_t scratch_bytes(std::span<const int64_t> parameters, const ThreadPool& pool) const override {
    return pool.threads() * read_sizes<TopKSizes>(parameters).extent * sizeof(Entry);
  }

  std::optional<int> run(const Call& call) const override {
    const auto sizes = read_sizes<TopKSizes>(call.parameters);
    if (sizes.k == 0) return std::nullopt;
    call.pool->run(sizes.rows, [&](Tasks& tasks) {
      const std::span entries(reinterpret_cast<Entry*>(call.scratch) + tasks.thread() * sizes.extent,
                              sizes.extent);
      while (const auto row = tasks.next()) select(call, *row, entries, sizes.k);
    });
    return std::nullopt;
  }

 private:
  using Entry = std::pair<uint64_t, int64_t>;

  void select(const Call& call, int64_t row, std::span<Entry> entries, int64_t k) const {
    const size_t width = size_of(dtype_);
    const std::byte* x = call.buffers[0] + row * entries.size() * width;
    const uint64_t flip = largest_ ? ~uint64_t{0} : 0;
    visit_dtype(dtype_, [&]<class T>(T) {
      for (size_t i = 0; i < entries.size(); ++i)
        entries[i] = {sort_key(reinterpret_cast<const T*>(x)[i]) ^ flip, i};
    });
    // A small heap turns most elements away with one comparison.
    if (k * 64 < std::ssize(entries)) {
      std::partial_sort(entries.begin(), entries.begin() + k, entries.end());
    } else {
      std::nth_element(entries.begin(), entries.begin() + k, entries.end());
      std::sort(entries.begin(), entries.begin() + k);
    }
    for (int64_t i = 0; i < k; ++i) {
      std::memcpy(call.buffers[1] + (row * k + i) * width, x + entries[i].second * width, width);
      reinterpret_cast<int64_t*>(call.buffers[2])[row * k + i] = entries[i].second;
    }
  }

  DType dtype_;
  bool largest_;
};

struct Box {
  float top, left, bottom, right;

  static Box from_corners(const float* x) {
    return {std::min(x[0], x[2]), std::min(x[1], x[3]), std::max(x[0], x[2]), std::max(x[1], x[3])};
  }
  float area() const { return (bottom - top) * (right - left); }
};

float intersection_over_union(const Box& a, const Box& b) {
  const float shared = std::max(std::min(a.bottom, b.bottom) - std::max(a.top, b.top), 0.0F) *
                       std::max(std::min(a.right, b.right) - std::max(a.left, b.left), 0.0F);
  return shared > 0 ? shared / (a.area() + b.area() - shared) : 0;
}

class NmsKernel final : public Kernel {
 public:
  size_t scratch_bytes(std::span<const int64_t> parameters, const ThreadPool& pool) const override {
    return pool.threads() * read_sizes<NmsSizes>(parameters).count * sizeof(Box);
  }

  std::optional<int> run(const Call& call) const override {
    const auto sizes = read_sizes<NmsSizes>(call.parameters);
    call.pool->run(sizes.groups * sizes.classes, [&](Tasks& tasks) {
      Box* kept = reinterpret_cast<Box*>(call.scratch) + tasks.thread() * sizes.count;
      while (const auto line = tasks.next()) suppress(call, sizes, *line, kept);
    });
    return std::nullopt;
  }

 private:
  static void suppress(const Call& call, const NmsSizes<int64_t>& sizes, int64_t line, Box* kept) {
    const float* boxes =
        reinterpret_cast<const float*>(call.buffers[0]) + line / sizes.classes * sizes.count * 4;
    const auto* order = reinterpret_cast<const int64_t*>(call.buffers[1]);
    const auto* eligible = reinterpret_cast<const bool*>(call.buffers[2]);
    const float threshold = *reinterpret_cast<const float*>(call.buffers[3]);
    auto* keeps = reinterpret_cast<bool*>(call.buffers[4]);
    Box* end = kept;
    for (int64_t place = line * sizes.count; place < (line + 1) * sizes.count; ++place) {
      keeps[place] = false;
      if (!eligible[place] || order[place] < 0 || order[place] >= sizes.count) continue;
      const Box box = Box::from_corners(boxes + order[place] * 4);
      keeps[place] = std::none_of(
          kept, end, [&](const Box& other) { return intersection_over_union(box, other) > threshold; });
      if (keeps[place]) *end++ = box;
    }
  }
};

}  // namespace

LoadedKernel load(const format::TopK& top_k, const Signature& signature) {
  signature.expect_at_least(3, kParameterCount<TopKSizes>);
  return std::make_unique<TopKKernel>(checked_dtype(top_k.dtype()), top_k.largest());
}

LoadedKernel load(const format::Nms& /*nms*/, const Signature& signature) {
  signature.expect_at_least(5, kParameterCount<NmsSizes>);
  return std::make_unique<NmsKernel>();
}

}  // namespace castiron::cpu
