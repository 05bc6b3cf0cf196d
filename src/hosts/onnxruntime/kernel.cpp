#include "hosts/onnxruntime/kernel.h"

#include <algorithm>

#include "base/error.h"
#include "frontends/onnx/element_type.h"
#include "runtime/run_into.h"

namespace castiron::onnxruntime {
namespace {

thread_local bool run_is_asynchronous = false;

std::vector<size_t> places_of(const std::vector<TensorInfo>& ports,
                              const std::vector<Ort::ConstValueInfo>& values) {
  std::vector<size_t> places;
  for (const TensorInfo& port : ports) {
    const auto found =
        std::ranges::find_if(values, [&](const auto& each) { return each && each.GetName() == port.name; });
    if (found == values.end())
      fail_invalid("the plan has the tensor '{}', which its node lacks; compile the model again", port.name);
    const auto element = found->TypeInfo().GetTensorTypeAndShapeInfo().GetElementType();
    if (onnx::element_type(element).dtype != port.dtype)
      fail_invalid("the plan's '{}' is {}, unlike its node's; compile the model again", port.name,
                   name_of(port.dtype));
    places.push_back(found - values.begin());
  }
  return places;
}

Memory memory_of(const OrtValue* value) {
  const OrtEpApi& api = Ort::GetEpApi();
  const OrtMemoryDevice* device = api.Value_GetMemoryDevice(value);
  return api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU ? Memory::kHost
                                                                               : Memory::kDevice;
}

}  // namespace

void set_run_is_asynchronous(bool is_asynchronous) { run_is_asynchronous = is_asynchronous; }

Kernel::Kernel(Engine engine, const Ort::ConstNode& fused)
    : OrtNodeComputeInfo{},
      engine_(std::move(engine)),
      input_places_(places_of(engine_.inputs(), fused.GetInputs())),
      output_places_(places_of(engine_.outputs(), fused.GetOutputs())) {
  ort_version_supported = ORT_API_VERSION;
  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = self;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* call) {
    return as_status([&] { static_cast<Kernel*>(self)->compute(Ort::KernelContext(call)); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
}

Context Kernel::take_context() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return Context(engine_);
  Context context = std::move(idle_.back());
  idle_.pop_back();
  return context;
}

// A context's own stream is ordered with the default one, and so with the copies and with asynchronous runs.
// A context that fails dies here.
void Kernel::compute(const Ort::KernelContext& call) {
  Context context = take_context();
  if (const int* flag = context.failure_flag(); flag != nullptr && *flag != 0) context.synchronize();
  bool waits = !run_is_asynchronous;
  for (size_t i = 0; i < input_places_.size(); ++i) {
    const Ort::ConstValue value = call.GetInput(input_places_[i]);
    const std::vector<int64_t> shape = value.GetTensorTypeAndShapeInfo().GetShape();
    const TensorInfo& port = engine_.inputs()[i];
    context.set_input(port.name, {port.dtype, shape, value.GetTensorRawData(), memory_of(value)});
    waits = waits || memory_of(value) == Memory::kHost;
  }
  enqueue_into(engine_, context, waits ? nullptr : default_stream(),
               [&](size_t output, std::span<const int64_t> shape) {
                 Ort::UnownedValue value = call.GetOutput(output_places_[output], shape.data(), shape.size());
                 return value ? Destination{value.GetTensorMutableRawData(), memory_of(value)}
                              : Destination();
               });
  if (waits) context.synchronize();
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(context));
}

}  // namespace castiron::onnxruntime
