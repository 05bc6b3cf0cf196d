#include "hosts/triton/api.h"

#include <array>

#include "base/dtype.h"

namespace castiron::triton {

ElementType element_type_of(DType dtype) {
  // In the order of DType.
  constexpr std::array<ElementType, kDTypeCount> kTypes = {{
      {1, "TYPE_BOOL"},
      {6, "TYPE_INT8"},
      {2, "TYPE_UINT8"},
      {7, "TYPE_INT16"},
      {3, "TYPE_UINT16"},
      {8, "TYPE_INT32"},
      {4, "TYPE_UINT32"},
      {9, "TYPE_INT64"},
      {5, "TYPE_UINT64"},
      {10, "TYPE_FP16"},
      {14, "TYPE_BF16"},
      {11, "TYPE_FP32"},
      {12, "TYPE_FP64"},
  }};
  return kTypes.at(static_cast<size_t>(dtype));
}

void check(Failure* failure) {
  if (failure == nullptr) return;
  const std::string message = TRITONSERVER_ErrorMessage(failure);
  TRITONSERVER_ErrorDelete(failure);
  throw Error(Error::Kind::kInvalid, message);
}

void log_failure(Failure* failure) {
  if (failure == nullptr) return;
  TRITONSERVER_LogMessage(LogLevel::kError, "castiron", 0, TRITONSERVER_ErrorMessage(failure));
  TRITONSERVER_ErrorDelete(failure);
}

}  // namespace castiron::triton
