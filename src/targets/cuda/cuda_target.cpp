#include "targets/cuda/cuda_target.h"

#include "base/error.h"

namespace castiron::cuda {

std::unique_ptr<Target> make_target(const TargetOptions&) { fail_unsupported("no GPU kernels"); }
DeviceInfo typical_device(std::string_view) { fail_unsupported("no GPU kernels"); }
bool has_compiler(std::string& why_not) {
  why_not = "no GPU kernels";
  return false;
}

}  // namespace castiron::cuda
