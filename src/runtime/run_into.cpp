#include "runtime/run_into.h"

#include <cstring>

#include "base/tensor_ops.h"
#include "runtime/cuda/device.h"

namespace castiron {

void enqueue_into(const Engine& engine, Context& context, void* stream, const OutputAllocator& allocate) {
  const std::vector<TensorInfo>& ports = engine.outputs();
  const std::vector<std::optional<std::vector<int64_t>>> shapes = context.output_shapes();
  for (size_t i = 0; i < ports.size(); ++i) {
    const auto& shape = shapes[i];
    const Destination target = shape ? allocate(i, *shape) : Destination();
    context.set_output(ports[i].name, target.data,
                       shape ? element_count(*shape) * size_of(ports[i].dtype) : 0, target.memory);
  }
  context.enqueue(stream);
  // The context's own stream is ordered with the default one.
  void* const copying = stream != nullptr ? stream : default_stream();
  for (size_t i = 0; i < ports.size(); ++i) {
    if (shapes[i]) continue;
    const TensorView view = context.output(ports[i].name);
    const Destination target = allocate(i, view.shape);
    if (target.data == nullptr) continue;
    copy_between(engine, target, view.data, view.memory, element_count(view.shape) * size_of(view.dtype),
                 copying);
  }
  // The context does not know of these copies, so its next run could overtake them.
  if (engine.cuda_device() &&
      !std::ranges::all_of(shapes, [](const auto& shape) { return shape.has_value(); })) {
    const cuda::DeviceScope scope(engine.cuda_device());
    cuda::synchronize(copying);
  }
}

void copy_between(const Engine& engine, const Destination& target, const void* source, Memory source_memory,
                  size_t bytes, void* stream) {
  if (bytes == 0) return;
  if (target.memory == Memory::kHost && source_memory == Memory::kHost) {
    std::memcpy(target.data, source, bytes);
    return;
  }
  const cuda::DeviceScope scope(engine.cuda_device());
  cuda::copy_async(target.data, source, bytes, stream);
  if (target.memory == Memory::kHost) cuda::synchronize(stream);
}

}  // namespace castiron
