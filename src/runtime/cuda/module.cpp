#include "runtime/cuda/module.h"

#include "runtime/cuda/driver.h"

namespace castiron::cuda {

Module::Module(std::span<const std::byte> cubin, const std::string& entry, bool overlaps)
    : module_(nullptr, [](void* module) { driver().cuModuleUnload(static_cast<CUmodule>(module)); }) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  check(driver().cuModuleLoadData(&module, cubin.data()), "loading a kernel");
  module_.reset(module);
  check(driver().cuModuleGetFunction(&function, module, entry.c_str()), "loading a kernel");
  function_ = function;
  // Neighbouring kernels can overlap on an SM only if they agree on how its memory is split. For others, the
  // driver leaves what shared memory they do not need to the L1 cache.
  if (!overlaps) return;
  check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                    CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
        "reserving shared memory");
}

void Module::allow_shared_bytes(int bytes) {
  if (bytes <= shared_bytes_) return;
  check(driver().cuFuncSetAttribute(static_cast<CUfunction>(function_),
                                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes),
        "reserving shared memory");
  shared_bytes_ = bytes;
}

}  // namespace castiron::cuda
