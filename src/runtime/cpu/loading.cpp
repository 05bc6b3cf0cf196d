#include "runtime/cpu/loading.h"

namespace castiron::cpu {

void expect(bool holds, const char* what) {
  if (holds) return;
  fail_invalid("the plan is damaged, or from a later release: in a CPU kernel, {}; build it again", what);
}

DType checked_dtype(uint8_t number) {
  expect(number <= static_cast<int>(DType::kF8), "an element type is unknown");
  return static_cast<DType>(number);
}

Fn checked_combiner(uint8_t number) {
  const auto fn = static_cast<Fn>(number);
  expect(fn == Fn::kAdd || fn == Fn::kMul || fn == Fn::kMin || fn == Fn::kMax, "a reduction is unknown");
  return fn;
}

void Signature::expect_at_least(size_t buffers, size_t parameters) const {
  expect(constants.size() >= buffers, "a buffer is missing");
  expect(parameter_count >= parameters, "a parameter is missing");
}

int Signature::buffer(int64_t number) const {
  expect(static_cast<size_t>(number) < constants.size(), "a buffer is missing");
  return static_cast<int>(number);
}

int Signature::parameter(int64_t number) const {
  expect(static_cast<size_t>(number) < parameter_count, "a parameter is missing");
  return static_cast<int>(number);
}

std::unique_ptr<const Kernel> load_kernel(std::span<const std::byte> description,
                                          std::span<const std::span<const std::byte>> constants,
                                          size_t parameter_count) {
  expect(description.size() < FLATBUFFERS_MAX_BUFFER_SIZE, "the description is too long");
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(description.data()), description.size());
  expect(format::VerifyDescriptionBuffer(verifier), "the description is malformed");
  const format::Description& root = *format::GetDescription(description.data());
  const Signature signature{constants, parameter_count, instruction_set()};
  LoadedKernel kernel;
  const auto try_load = [&](const auto* work) {
    if (work != nullptr) kernel = load(*work, signature);
  };
  try_load(root.work_as_Loop());
  try_load(root.work_as_MatMul());
  try_load(root.work_as_Conv());
  try_load(root.work_as_Attention());
  try_load(root.work_as_Scan());
  try_load(root.work_as_TopK());
  try_load(root.work_as_Scatter());
  try_load(root.work_as_Nms());
  try_load(root.work_as_OneDnn());
  try_load(root.work_as_Moments());
  expect(kernel != nullptr, "the kind of work is unknown");
  return kernel;
}

}  // namespace castiron::cpu
