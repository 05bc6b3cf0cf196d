#include "runtime/cpu/gemm/gemm.h"
#include "runtime/cpu/gemm/gemv.h"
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
      : packed_(matmul.weights() != nullptr
                    ? std::optional(PackedWeights(*matmul.weights(), signature, format::Layout::Blocks))
                    : std::nullopt),
        gemm_(matmul.blocking(), {present(matmul.epilogue()), signature}, find_micro_kernel(),
              !packed_ || packed_->is_narrow()) {
    if (packed_) gemv_.emplace(packed_->stored(), packed_->columns, Epilogue(*matmul.epilogue(), signature));
  }

  size_t scratch_bytes(std::span<const int64_t> parameters, const ThreadPool& pool) const override {
    const auto sizes = read_sizes<MatMulSizes>(parameters);
    return pool.threads() * (streams(sizes) ? gemv_->scratch_bytes(sizes.rows) : gemm_.scratch_bytes());
  }

  std::optional<int> run(const Call& call) const override {
    const MatMulOperands operands(call, packed_);
    if (!streams(read_sizes<MatMulSizes>(call.parameters)))
      return gemm_.run(operands, call, Scratch(call.scratch));
    return gemv_->run(operands.plain_rows(0).value(), operands.extent.rows, call);
  }

 private:
  bool streams(const MatMulSizes<int64_t>& sizes) const {
    return gemv_ && sizes.groups * sizes.heads == 1 && sizes.rows > 0 && gemv_->suits(sizes.rows);
  }

  std::optional<PackedWeights> packed_;
  Gemm gemm_;
  std::optional<Gemv> gemv_;
};

}  // namespace

LoadedKernel load(const format::MatMul& matmul, const Signature& signature) {
  signature.expect_at_least(2, kParameterCount<MatMulSizes>);
  return std::make_unique<MatMulKernel>(matmul, signature);
}

}  // namespace castiron::cpu
