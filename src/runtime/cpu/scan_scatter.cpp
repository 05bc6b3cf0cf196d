// Scan and Scatter: the kernels that combine elements one after another.
#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/cpu/loading.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/sizes.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

template <class T>
using Wide = std::conditional_t<!std::is_integral_v<T>, double,
                                std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

template <class T>
T combine(Fn fn, T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (fn == Fn::kAdd) return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  if (fn == Fn::kMul) return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a)) return a;
  }
  return (fn == Fn::kMin ? a < b : a > b) ? a : b;
}

// Gives each task enough of `count` items, of `size` elements each, to be worth a thread.
template <class Body>
void for_each_item(ThreadPool& pool, int64_t count, int64_t size, const Body& body) {
  const int64_t grain = ceil_div(8192, std::max<int64_t>(size, 1));
  pool.run(ceil_div(count, grain), [&](Tasks& tasks) {
    while (const auto task = tasks.next()) {
      for (int64_t item = *task * grain; item < std::min(count, (*task + 1) * grain); ++item) body(item);
    }
  });
}

class ScanKernel final : public Kernel {
 public:
  ScanKernel(DType dtype, Fn fn) : dtype_(dtype), fn_(fn) {}

  size_t scratch_bytes(std::span<const int64_t> /*parameters*/, const ThreadPool& /*pool*/) const override {
    return 0;
  }

  std::optional<int> run(const Call& call) const override {
    const auto sizes = read_sizes<AxisSizes>(call.parameters);
    const int64_t strips = ceil_div(sizes.inner, kStrip);
    for_each_item(*call.pool, sizes.outer * strips, sizes.extent * std::min(sizes.inner, kStrip),
                  [&](int64_t item) {
                    const int64_t column = item % strips * kStrip;
                    const int64_t start = item / strips * sizes.extent * sizes.inner + column;
                    visit_dtype(dtype_, [&]<class T>(T) {
                      scan(reinterpret_cast<const T*>(call.buffers[0]) + start,
                           reinterpret_cast<T*>(call.buffers[1]) + start, sizes,
                           std::min(kStrip, sizes.inner - column));
                    });
                  });
    return std::nullopt;
  }

 private:
  static constexpr int64_t kStrip = 128;

  template <class T>
  void scan(const T* x, T* y, const AxisSizes<int64_t>& sizes, int64_t columns) const {
    std::array<Wide<T>, kStrip> running;
    for (int64_t i = 0; i < sizes.extent; ++i, x += sizes.inner, y += sizes.inner) {
      for (int64_t j = 0; j < columns; ++j) {
        const auto value = convert<Wide<T>>(x[j]);
        running[j] = i == 0 ? value : combine(fn_, running[j], value);
        y[j] = convert<T>(running[j]);
      }
    }
  }

  DType dtype_;
  Fn fn_;
};

class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(DType dtype, int axes, std::optional<Fn> fn, bool saves)
      : dtype_(dtype), axes_(axes), fn_(fn), saves_(saves) {}

  size_t scratch_bytes(std::span<const int64_t> /*parameters*/, const ThreadPool& /*pool*/) const override {
    return 0;
  }

  std::optional<int> run(const Call& call) const override {
    const auto sizes = read_sizes<AxisSizes>(call.parameters);
    const auto run_bytes = static_cast<int64_t>(sizes.inner * size_of(dtype_));
    Failure failure;
    for_each_item(*call.pool, sizes.outer, sizes.extent * sizes.inner, [&](int64_t outer) {
      for (int64_t i = 0; saves_ && i < sizes.extent; ++i) {
        const int64_t number = outer * sizes.extent + i;
        const int64_t place = place_of(call, outer, i).value_or(-1);
        reinterpret_cast<int64_t*>(call.buffers[2 + axes_])[number] = place;
        if (place >= 0)
          std::copy_n(call.buffers[0] + place * run_bytes, run_bytes,
                      call.buffers[3 + axes_] + number * run_bytes);
      }
      for (int64_t i = 0; i < sizes.extent; ++i) {
        if (const std::optional<int64_t> place = place_of(call, outer, i)) {
          update(call.buffers[0] + *place * run_bytes,
                 call.buffers[1] + (outer * sizes.extent + i) * run_bytes, sizes.inner);
        } else {
          failure.report(0);
        }
      }
    });
    return failure.message();
  }

 private:
  std::optional<int64_t> place_of(const Call& call, int64_t outer, int64_t update) const {
    int64_t place = outer;
    for (int axis = 0; axis < axes_; ++axis) {
      const int64_t extent = call.parameters[kParameterCount<AxisSizes> + axis];
      const int64_t index = reinterpret_cast<const int64_t*>(call.buffers[2 + axis])[update];
      if (index < -extent || index >= extent) return std::nullopt;
      const int64_t pitch = saves_ ? call.parameters[kParameterCount<AxisSizes> + axes_ + axis] : extent;
      place = place * pitch + (index < 0 ? index + extent : index);
    }
    return place;
  }

  void update(std::byte* target, const std::byte* updates, int64_t count) const {
    visit_dtype(dtype_, [&]<class T>(T) {
      T* x = reinterpret_cast<T*>(target);
      const T* y = reinterpret_cast<const T*>(updates);
      if (!fn_) {
        std::copy_n(y, count, x);
        return;
      }
      for (int64_t i = 0; i < count; ++i) {
        x[i] = convert<T>(combine(*fn_, convert<Wide<T>>(x[i]), convert<Wide<T>>(y[i])));
      }
    });
  }

  DType dtype_;
  int axes_;
  std::optional<Fn> fn_;
  bool saves_;
};

}  // namespace

LoadedKernel load(const format::Scan& scan, const Signature& signature) {
  signature.expect_at_least(2, kParameterCount<AxisSizes>);
  return std::make_unique<ScanKernel>(checked_dtype(scan.dtype()), checked_combiner(scan.fn()));
}

LoadedKernel load(const format::Scatter& scatter, const Signature& signature) {
  expect(scatter.axes() >= 0, "a count is negative");
  const size_t axes = scatter.axes();
  const size_t sets = scatter.saves() ? 2 : 1;
  signature.expect_at_least(2 * sets + axes, kParameterCount<AxisSizes> + sets * axes);
  return std::make_unique<ScatterKernel>(
      checked_dtype(scatter.dtype()), scatter.axes(),
      scatter.combines() ? std::optional(checked_combiner(scatter.fn())) : std::nullopt, scatter.saves());
}

}  // namespace castiron::cpu
