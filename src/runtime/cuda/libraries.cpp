#include "runtime/cuda/libraries.h"

#include <array>
#include <map>
#include <mutex>

#include "base/dtype.h"
#include "base/error.h"
#include "base/numeric.h"
#include "base/tactic_library.h"
#include "runtime/cuda/driver.h"

namespace castiron::cuda {
namespace {

class Library : public TacticLibrary {
 public:
  using TacticLibrary::TacticLibrary;

  /// The current device's handle, which is the caller's alone until the lock ends.
  std::pair<void*, std::unique_lock<std::mutex>> handle(const std::string& creator) {
    std::unique_lock lock(mutex_);
    CUdevice device = 0;
    check(driver().cuCtxGetDevice(&device), "starting a library");
    if (handles_[device] == nullptr) call(creator, &handles_[device]);
    return {handles_[device], std::move(lock)};
  }

 private:
  std::mutex mutex_;
  std::map<CUdevice, void*> handles_;
};

Library& cublaslt() {
  static Library library(driver().version / 1000 == 12 ? "libcublasLt.so.12" : "libcublasLt.so.13");
  return library;
}

Library& cudnn() {
  static Library library("libcudnn.so.9");
  return library;
}

constexpr float kOne = 1;
constexpr float kZero = 0;

// The libraries want more alignment than an arena gives.
constexpr int64_t kScratchAlignment = 256;
constexpr size_t kUsableScratch = LibraryCall::kScratchBytes - kScratchAlignment;

int64_t scratch_of(const LibraryCall& call) {
  return round_up(reinterpret_cast<int64_t>(call.scratch), kScratchAlignment);
}

// Its matrices are column-major, so this computes the transpose of the transposed weights times x.
void multiply(const LibraryCall& call, void* stream) {
  enum : int { kFloat = 0, kHalf = 2, kBFloat = 14, kFloatSums = 68 };
  enum : int { kTransposeA = 3, kEpilogue = 7, kBiasPointer = 8 };
  enum : int { kMostScratch = 1, kAlignmentOfA = 5, kAlignmentOfD = 8 };
  constexpr std::array<uint32_t, 3> kEpiloguesWithBias = {4, 6, 36};
  struct Suggestion {
    std::array<uint64_t, 8> algorithm;
    std::array<uint64_t, 4> rest;
  };

  Library& api = cublaslt();
  const auto [handle, lock] = api.handle("cublasLtCreate");
  const auto matrix = [&](int64_t rows, int64_t columns) {
    return api.create("cublasLtMatrixLayoutCreate", "cublasLtMatrixLayoutDestroy",
                      static_cast<DType>(call.dtype) == DType::kF16 ? kHalf : kBFloat, rows, columns, rows);
  };
  const int64_t rows = call.images * call.height * call.width;
  const auto weights = matrix(call.channels, call.filters);
  const auto x = matrix(call.channels, rows);
  const auto result = matrix(call.filters, rows);

  const auto matmul = api.create("cublasLtMatmulDescCreate", "cublasLtMatmulDescDestroy", kFloatSums, kFloat);
  const auto describe = [&](int key, auto value) {
    api.call("cublasLtMatmulDescSetAttribute", matmul.get(), key, &value, sizeof(value));
  };
  describe(kTransposeA, 1);
  describe(kEpilogue, kEpiloguesWithBias.at(call.activation));
  describe(kBiasPointer, reinterpret_cast<uintptr_t>(call.bias));

  const auto wishes = api.create("cublasLtMatmulPreferenceCreate", "cublasLtMatmulPreferenceDestroy");
  const auto wish = [&](int key, auto value) {
    api.call("cublasLtMatmulPreferenceSetAttribute", wishes.get(), key, &value, sizeof(value));
  };
  wish(kMostScratch, kUsableScratch);
  for (int key = kAlignmentOfA; key <= kAlignmentOfD; ++key) wish(key, uint32_t{16});

  std::array<Suggestion, 8> suggestions{};
  int count = 0;
  api.call("cublasLtMatmulAlgoGetHeuristic", handle, matmul.get(), weights.get(), x.get(), result.get(),
           result.get(), wishes.get(), count_of(suggestions), suggestions.data(), &count);
  if (count == 0)
    fail_unsupported("cuBLASLt has no kernel for these shapes; build the plan without --tactics");
  const bool adds = call.residual != nullptr;
  api.call("cublasLtMatmul", handle, matmul.get(), &kOne, call.weights, weights.get(), call.x, x.get(),
           adds ? &kOne : &kZero, adds ? call.residual : call.result, result.get(), call.result, result.get(),
           &suggestions.at(std::min<int64_t>(call.choice, count - 1)).algorithm, scratch_of(call),
           kUsableScratch, stream);
}

void convolve(const LibraryCall& call, void* stream) {
  enum : int { kFloat = 0, kHalf = 2, kBFloat = 9 };
  enum : int { kRelu = 1, kIdentity = 5 };
  constexpr int kChannelsLast = 1;
  constexpr int kCorrelation = 1;
  constexpr int kTensorCores = 1;
  constexpr int kPropagateNan = 1;
  constexpr int kImplicitGemm = 1;

  Library& api = cudnn();
  const auto [handle, lock] = api.handle("cudnnCreate");
  const int dtype = static_cast<DType>(call.dtype) == DType::kF16 ? kHalf : kBFloat;
  // Extents are passed as ints; the launch has checked that they fit.
  const auto describe = [&](const std::string& kind, const std::string& setter, auto... values) {
    auto object = api.create("cudnnCreate" + kind + "Descriptor", "cudnnDestroy" + kind + "Descriptor");
    api.call("cudnnSet" + setter + "Descriptor", object.get(),
             static_cast<std::conditional_t<std::is_integral_v<decltype(values)>, int, decltype(values)>>(
                 values)...);
    return object;
  };
  const auto images = [&](int64_t count, int64_t channels, int64_t height, int64_t width) {
    return describe("Tensor", "Tensor4d", kChannelsLast, dtype, count, channels, height, width);
  };
  const auto x = images(call.images, call.channels, call.height, call.width);
  const auto result = images(call.images, call.filters, call.output_height, call.output_width);
  const auto bias = images(1, call.filters, 1, 1);
  const auto weights = describe("Filter", "Filter4d", dtype, kChannelsLast, call.filters, call.channels,
                                call.kernel_height, call.kernel_width);
  const auto window = describe("Convolution", "Convolution2d", call.pad_y, call.pad_x, call.stride_y,
                               call.stride_x, call.dilation_y, call.dilation_x, kCorrelation, kFloat);
  const auto activation =
      describe("Activation", "Activation", call.activation == LibraryCall::kRelu ? kRelu : kIdentity,
               kPropagateNan, 0.0);
  api.call("cudnnSetConvolutionMathType", window.get(), kTensorCores);
  api.call("cudnnSetStream", handle, stream);
  const bool adds = call.residual != nullptr;
  api.call("cudnnConvolutionBiasActivationForward", handle, &kOne, x.get(), call.x, weights.get(),
           call.weights, window.get(), kImplicitGemm, scratch_of(call), kUsableScratch, adds ? &kOne : &kZero,
           result.get(), adds ? call.residual : call.result, bias.get(), call.bias, activation.get(),
           result.get(), call.result);
}

}  // namespace

LibraryFunction find_library(const std::string& name, std::string& why_not) {
  if (name == "cublaslt") return cublaslt().is_open(why_not) ? multiply : nullptr;
  if (name == "cudnn") return cudnn().is_open(why_not) ? convolve : nullptr;
  why_not = "this release does not know it";
  return nullptr;
}

}  // namespace castiron::cuda
