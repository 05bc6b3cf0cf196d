// The entry points that Triton looks for.
#include "base/error.h"
#include "base/options/spelling.h"
#include "hosts/triton/instance.h"

namespace castiron::triton {
namespace {

Model* model_of(ModelHandle* handle) {
  void* state = nullptr;
  check(TRITONBACKEND_ModelState(handle, &state));
  return static_cast<Model*>(state);
}

Instance* instance_of(InstanceHandle* handle) {
  void* state = nullptr;
  check(TRITONBACKEND_ModelInstanceState(handle, &state));
  return static_cast<Instance*>(state);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

CASTIRON_API Failure* TRITONBACKEND_Initialize(Backend* /*backend*/) {
  return as_failure([] {
    uint32_t major = 0;
    uint32_t minor = 0;
    check(TRITONBACKEND_ApiVersion(&major, &minor));
    if (major != 1) fail_unsupported("the backend needs version 1 of Triton's interface, not {}", major);
    // Its users build their plans with the program.
    set_default_caller(Caller::kCommandLine);
  });
}

CASTIRON_API Failure* TRITONBACKEND_ModelInitialize(ModelHandle* handle) {
  return as_failure(
      [&] { check(TRITONBACKEND_ModelSetState(handle, std::make_unique<Model>(handle).release())); });
}

CASTIRON_API Failure* TRITONBACKEND_ModelFinalize(ModelHandle* handle) {
  return as_failure([&] { std::default_delete<Model>()(model_of(handle)); });
}

CASTIRON_API Failure* TRITONBACKEND_ModelInstanceInitialize(InstanceHandle* handle) {
  return as_failure([&] {
    ModelHandle* owner = nullptr;
    InstanceKind kind = InstanceKind::kAuto;
    int32_t device = 0;
    check(TRITONBACKEND_ModelInstanceModel(handle, &owner));
    check(TRITONBACKEND_ModelInstanceKind(handle, &kind));
    check(TRITONBACKEND_ModelInstanceDeviceId(handle, &device));
    Model& model = *model_of(owner);
    const Engine engine = model.engine_for(kind, device);
    check(TRITONSERVER_LogMessage(LogLevel::kInfo, "castiron", 0, engine.choice().c_str()));
    check(TRITONBACKEND_ModelInstanceSetState(handle,
                                              std::make_unique<Instance>(handle, model, engine).release()));
  });
}

CASTIRON_API Failure* TRITONBACKEND_ModelInstanceFinalize(InstanceHandle* handle) {
  return as_failure([&] { std::default_delete<Instance>()(instance_of(handle)); });
}

// Once it has begun, the requests are the backend's to release, so it must not report a failure.
CASTIRON_API Failure* TRITONBACKEND_ModelInstanceExecute(InstanceHandle* handle, RequestHandle** requests,
                                                         uint32_t count) {
  log_failure(as_failure([&] { instance_of(handle)->execute({requests, count}); }));
  return nullptr;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace castiron::triton
