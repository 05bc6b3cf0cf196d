// Finds NVRTC 12 and 13, which are opened at run time, and chooses between them.
#pragma once

#include <nvrtc.h>

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/system.h"
#include "runtime/cuda/generations.h"

namespace castiron::cuda {

// clang-format off
#define CASTIRON_NVRTC_FUNCTIONS(X)                                                                         \
  X(nvrtcVersion) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) X(nvrtcGetProgramLog) \
  X(nvrtcGetProgramLogSize) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetPTXSize) X(nvrtcGetPTX)
// clang-format on

struct NvrtcFunctions {
  explicit NvrtcFunctions(const SharedLibrary& library);

#define CASTIRON_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  CASTIRON_NVRTC_FUNCTIONS(CASTIRON_DECLARE)
#undef CASTIRON_DECLARE
  /// nvrtcSetFlowCallback, which older releases and their headers lack. It is then null.
  nvrtcResult (*set_flow_callback)(nvrtcProgram, int (*)(void*, void*), void*) = nullptr;
};

/// One release of NVRTC. It stays loaded for the life of the process.
class Nvrtc {
 public:
  explicit Nvrtc(const SharedLibrary& library);

  /// The release of that major version; null if none is installed.
  static const Nvrtc* find(int major);

  /// 12090 for 12.9.
  int version() const { return version_; }
  bool compiles_for(const Architecture& architecture) const;
  /// The oldest driver that loads its output. Any of its major version loads machine code, but a driver
  /// cannot read PTX that is newer than itself.
  int least_cuda(const Architecture& architecture) const {
    return architecture.is_ptx ? version_ : version_ / 1000 * 1000;
  }

  /// The functions with which to compile the next kernel, from any thread.
  NvrtcFunctions next_instance() const;

 private:
  int version_ = 0;
  mutable std::mutex mutex_;
  mutable std::vector<NvrtcFunctions> instances_;
  mutable size_t compiled_ = 0;
};

/// For a card in this machine, whose driver supports `driver_version`, the latest NVRTC whose code that
/// loads. Otherwise the oldest, whose code the most drivers load. Null if none will do, with the remedy in
/// `why_not`.
const Nvrtc* choose_nvrtc(const Architecture& architecture, std::optional<int> driver_version,
                          std::string& why_not);

}  // namespace castiron::cuda
