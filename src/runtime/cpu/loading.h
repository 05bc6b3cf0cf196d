// What the kernels share to turn a description into a Kernel.
#pragma once

#include <cpu_kernels_generated.h>

#include <memory>
#include <span>

#include "base/scalar.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/processor.h"

namespace castiron::cpu {

/// Refuses the plan as damaged unless `holds`.
void expect(bool holds, const char* what);

template <class T>
const T& present(const T* field) {
  expect(field != nullptr, "a part is missing");
  return *field;
}

DType checked_dtype(uint8_t number);
/// One of kAdd, kMul, kMin and kMax.
Fn checked_combiner(uint8_t number);

/// What each call of a kernel will be given.
struct Signature {
  std::span<const std::span<const std::byte>> constants;
  size_t parameter_count = 0;
  InstructionSet instructions = InstructionSet::kBaseline;

  void expect_at_least(size_t buffers, size_t parameters) const;
  int buffer(int64_t number) const;
  int parameter(int64_t number) const;
};

using LoadedKernel = std::unique_ptr<const Kernel>;

LoadedKernel load(const format::Loop& loop, const Signature& signature);
LoadedKernel load(const format::MatMul& matmul, const Signature& signature);
LoadedKernel load(const format::Conv& conv, const Signature& signature);
LoadedKernel load(const format::OneDnn& conv, const Signature& signature);
LoadedKernel load(const format::Attention& attention, const Signature& signature);
LoadedKernel load(const format::Moments& moments, const Signature& signature);
LoadedKernel load(const format::Scan& scan, const Signature& signature);
LoadedKernel load(const format::TopK& top_k, const Signature& signature);
LoadedKernel load(const format::Scatter& scatter, const Signature& signature);
LoadedKernel load(const format::Nms& nms, const Signature& signature);

}  // namespace castiron::cpu
