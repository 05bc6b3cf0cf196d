// ONNX Runtime's API, which arrives as a table of functions when the library is registered.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <exception>
#include <string>

#include "castiron/error.h"

namespace castiron::onnxruntime {

constexpr const char* kProviderName = "CastironExecutionProvider";
/// By PCI's numbers. ONNX Runtime tells memories apart by it.
constexpr uint32_t kNvidia = 0x10de;

/// For the functions that ONNX Runtime calls, which must not throw.
template <class Work>
OrtStatus* as_status(Work work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Error& error) {
    return Ort::GetApi().CreateStatus(
        error.kind() == Error::Kind::kInvalid ? ORT_INVALID_ARGUMENT : ORT_EP_FAIL, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_EP_FAIL, error.what());
  }
}

inline void log(const OrtLogger& logger, OrtLoggingLevel level, const std::string& message) {
  const Ort::Status ignored(
      Ort::GetApi().Logger_LogMessage(&logger, level, message.c_str(), "castiron", 0, kProviderName));
}

}  // namespace castiron::onnxruntime
