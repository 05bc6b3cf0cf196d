#include "runtime/cpu/gemm/gemm.h"
#include "runtime/cpu/sizes.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

class MatMulOperands final : public GemmOperands {
 public:
  MatMulOperands(const Call& call, const std::optional<PackedWeights>& packed)
      : call_(call), sizes_(read_sizes<MatMulSizes>(call.parameters)), packed_(packed) {
    batches = sizes_.groups * sizes_.heads;
    extent = {sizes_.rows, packed ? packed->columns : sizes_.columns};
    size_k = packed ? packed->size_k : sizes_.size_k;
  }

  std::optional<Matrix> plain_rows(int64_t batch) const override {
    return Matrix{matrix(0, sizes_.a, batch), sizes_.a.strides[2]};
  }

  Panels weights(const Place& place, int64_t row, Extent part, float* memory) const override {
    const std::array<int64_t, 4>& strides = sizes_.b.strides;
    if (packed_) return packed_->part(0, row, place.column, part, memory);
    return pack_panels(memory,
                       matrix(1, sizes_.b, place.batch) + row * strides[2] + place.column * strides[3],
                       {strides[2], strides[3]}, part);
  }

 private:
  const float* matrix(int buffer, const Strided<int64_t>& array, int64_t batch) const {
    return matrix_at<const float>(call_.buffers[buffer], array, batch / sizes_.heads, batch % sizes_.heads);
  }

  const Call& call_;
  MatMulSizes<int64_t> sizes_;
  const std::optional<PackedWeights>& packed_;
};

class MatMulKernel final : public Kernel {
 public:
  MatMulKernel(const format::MatMul& matmul, const Signature& signature)
      : packed_(matmul.weights() != nullptr ? std::optional(PackedWeights(*matmul.weights(), signature))
                                            : std::nullopt),
        gemm_(matmul.blocking(), {present(matmul.epilogue()), signature}, find_micro_kernel(),
              !packed_ || packed_->is_narrow()) {}

  size_t scratch_bytes(std::span<const int64_t> /*parameters*/, const ThreadPool& pool) const override {
    return pool.threads() * gemm_.scratch_bytes();
  }

  std::optional<int> run(const Call& call) const override {
    return gemm_.run(MatMulOperands(call, packed_), call, Scratch(call.scratch));
  }

 private:
  std::optional<PackedWeights> packed_;
  Gemm gemm_;
};

}  // namespace

LoadedKernel load(const format::MatMul& matmul, const Signature& signature) {
  signature.expect_at_least(2, kParameterCount<MatMulSizes>);
  return std::make_unique<MatMulKernel>(matmul, signature);
}

}  // namespace castiron::cpu
