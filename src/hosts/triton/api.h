// The functions of Triton's backend interface, version 1, that the backend calls. The server defines them.
#pragma once

#include <cstdint>
#include <exception>
#include <string>

#include "castiron/runtime.h"

namespace castiron::triton {

// Opaque handles. A null Failure is success.
struct Failure;
struct Message;
struct Backend;
struct ModelHandle;
struct InstanceHandle;
struct RequestHandle;
struct InputHandle;
struct ResponseHandle;
struct OutputHandle;

// NOLINTBEGIN(performance-enum-size,readability-identifier-naming): the interface fixes both.
enum class ErrorCode : int { kInternal = 1, kInvalidArgument = 3 };
enum class MemoryKind : int { kHost, kPinned, kGpu };
enum class InstanceKind : int { kAuto, kCpu, kGpu, kModel };
enum class LogLevel : int { kInfo, kWarning, kError };

#pragma GCC visibility push(default)
extern "C" {
Failure* TRITONSERVER_ErrorNew(ErrorCode code, const char* message);
const char* TRITONSERVER_ErrorMessage(Failure* failure);
void TRITONSERVER_ErrorDelete(Failure* failure);
Failure* TRITONSERVER_LogMessage(LogLevel level, const char* file, int line, const char* message);
Failure* TRITONSERVER_MessageNewFromSerializedJson(Message** message, const char* json, size_t size);
Failure* TRITONSERVER_MessageSerializeToJson(Message* message, const char** json, size_t* size);
Failure* TRITONSERVER_MessageDelete(Message* message);

Failure* TRITONBACKEND_ApiVersion(uint32_t* major, uint32_t* minor);
Failure* TRITONBACKEND_ModelVersion(ModelHandle* model, uint64_t* version);
Failure* TRITONBACKEND_ModelRepository(ModelHandle* model, int* kind, const char** folder);
Failure* TRITONBACKEND_ModelConfig(ModelHandle* model, uint32_t format, Message** config);
Failure* TRITONBACKEND_ModelSetConfig(ModelHandle* model, uint32_t format, Message* config);
Failure* TRITONBACKEND_ModelAutoCompleteConfig(ModelHandle* model, bool* is_wanted);
Failure* TRITONBACKEND_ModelState(ModelHandle* model, void** state);
Failure* TRITONBACKEND_ModelSetState(ModelHandle* model, void* state);

Failure* TRITONBACKEND_ModelInstanceModel(InstanceHandle* instance, ModelHandle** model);
Failure* TRITONBACKEND_ModelInstanceKind(InstanceHandle* instance, InstanceKind* kind);
Failure* TRITONBACKEND_ModelInstanceDeviceId(InstanceHandle* instance, int32_t* device);
Failure* TRITONBACKEND_ModelInstanceState(InstanceHandle* instance, void** state);
Failure* TRITONBACKEND_ModelInstanceSetState(InstanceHandle* instance, void* state);
Failure* TRITONBACKEND_ModelInstanceReportStatistics(InstanceHandle* instance, RequestHandle* request,
                                                     bool has_succeeded, uint64_t start_ns,
                                                     uint64_t compute_start_ns, uint64_t compute_end_ns,
                                                     uint64_t end_ns);
Failure* TRITONBACKEND_ModelInstanceReportBatchStatistics(InstanceHandle* instance, uint64_t rows,
                                                          uint64_t start_ns, uint64_t compute_start_ns,
                                                          uint64_t compute_end_ns, uint64_t end_ns);

Failure* TRITONBACKEND_RequestInputCount(RequestHandle* request, uint32_t* count);
Failure* TRITONBACKEND_RequestInputByIndex(RequestHandle* request, uint32_t index, InputHandle** input);
Failure* TRITONBACKEND_RequestOutputCount(RequestHandle* request, uint32_t* count);
Failure* TRITONBACKEND_RequestOutputName(RequestHandle* request, uint32_t index, const char** name);
Failure* TRITONBACKEND_RequestRelease(RequestHandle* request, uint32_t flags);
Failure* TRITONBACKEND_InputProperties(InputHandle* input, const char** name, int* type,
                                       const int64_t** shape, uint32_t* rank, uint64_t* bytes,
                                       uint32_t* buffer_count);
Failure* TRITONBACKEND_InputBuffer(InputHandle* input, uint32_t index, const void** data, uint64_t* bytes,
                                   MemoryKind* memory, int64_t* device);

Failure* TRITONBACKEND_ResponseNew(ResponseHandle** response, RequestHandle* request);
Failure* TRITONBACKEND_ResponseOutput(ResponseHandle* response, OutputHandle** output, const char* name,
                                      int type, const int64_t* shape, uint32_t rank);
Failure* TRITONBACKEND_OutputBuffer(OutputHandle* output, void** data, uint64_t bytes, MemoryKind* memory,
                                    int64_t* device);
Failure* TRITONBACKEND_ResponseSend(ResponseHandle* response, uint32_t flags, Failure* failure);
}
#pragma GCC visibility pop
// NOLINTEND(performance-enum-size,readability-identifier-naming)

/// Triton's number for an element type, and its name in a configuration.
struct ElementType {
  int number;
  const char* name;
};

ElementType element_type_of(DType dtype);

/// Throws a failure as an Error.
void check(Failure* failure);
/// For a failure that no client can be told of.
void log_failure(Failure* failure);

/// For the functions that Triton calls, which must not throw.
template <class Work>
Failure* as_failure(Work work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Error& error) {
    return TRITONSERVER_ErrorNew(
        error.kind() == Error::Kind::kInternal ? ErrorCode::kInternal : ErrorCode::kInvalidArgument,
        error.what());
  } catch (const std::exception& error) {
    return TRITONSERVER_ErrorNew(ErrorCode::kInternal, error.what());
  }
}

}  // namespace castiron::triton
