#pragma once

#include <mutex>

#include "castiron/runtime.h"
#include "hosts/onnxruntime/api.h"

namespace castiron::onnxruntime {

/// Whether the run on this thread has asked not to be waited for.
void set_run_is_asynchronous(bool is_asynchronous);

/// Runs one plan in the place of a node. Any number of threads may call it.
class Kernel : public OrtNodeComputeInfo {
 public:
  Kernel(Engine engine, const Ort::ConstNode& fused);

 private:
  void compute(const Ort::KernelContext& call);
  Context take_context();

  Engine engine_;
  /// For each of the plan's inputs and outputs, its place among the node's.
  std::vector<size_t> input_places_, output_places_;
  std::mutex mutex_;
  std::vector<Context> idle_;
};

}  // namespace castiron::onnxruntime
