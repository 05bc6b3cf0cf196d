#include "runtime/cuda/driver.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/system.h"
#include "base/text.h"

namespace castiron::cuda {
namespace {

std::string describe(const Driver& table, CUresult result) {
  const char* name = "unknown error";
  const char* text = "";
  table.cuGetErrorName(result, &name);
  table.cuGetErrorString(result, &text);
  return name == nullptr ? std::to_string(result) : fmt::format("{}: {}", name, text);
}

Driver open_driver() {
  Driver table;
  std::string reason;
  const char* const file = kIsWindows ? "nvcuda.dll" : "libcuda.so.1";
  const std::optional<SharedLibrary> library = SharedLibrary::open(file, reason);
  if (!library) return {.problem = fmt::format("the NVIDIA driver ({}) is not installed", file)};
  bool complete = true;
#define CASTIRON_LOAD(name, since, suffix)                                          \
  table.name = reinterpret_cast<decltype(table.name)>(library->find(#name suffix)); \
  complete = complete && table.name != nullptr;
  CASTIRON_DRIVER_FUNCTIONS(CASTIRON_LOAD)
#undef CASTIRON_LOAD
  if (table.cuDriverGetVersion != nullptr) table.cuDriverGetVersion(&table.version);
  if (!complete || table.version < kOldestCuda) {
    table.problem = fmt::format(
        "the NVIDIA driver supports CUDA {}, and Castiron needs CUDA {} (update the driver to release 525 or "
        "later)",
        cuda_version_text(table.version), cuda_version_text(kOldestCuda));
  } else if (const CUresult result = table.cuInit(0); result != CUDA_SUCCESS) {
    table.problem = fmt::format("the NVIDIA driver does not start ({})", describe(table, result));
  }
  return table;
}

Driver forked_driver() {
  Driver table;
#define CASTIRON_REFUSE(name, since, suffix) table.name = [](auto...) { return CUDA_ERROR_NOT_INITIALIZED; };
  CASTIRON_DRIVER_FUNCTIONS(CASTIRON_REFUSE)
#undef CASTIRON_REFUSE
  table.problem =
      "this process was forked from one that had used the GPU, which CUDA does not allow (start it with "
      "'spawn', or fork first)";
  return table;
}

// What the user can do about a failure that is the machine's or the caller's; empty for one of ours.
std::string_view remedy_for(CUresult result) {
  switch (result) {
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
    case CUDA_ERROR_CONTEXT_ALREADY_IN_USE:
    case CUDA_ERROR_MPS_MAX_CLIENTS_REACHED:
      return "another process holds it, so wait or choose another device";
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    case CUDA_ERROR_JIT_COMPILATION_DISABLED:
    case CUDA_ERROR_NO_BINARY_FOR_GPU: return "update the driver, or build the plan for this card";
    case CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED:
    case CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
    case CUDA_ERROR_STREAM_CAPTURE_IMPLICIT: return "end the capture of the CUDA graph first";
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_SYSTEM_NOT_READY:
    case CUDA_ERROR_DEVICE_NOT_LICENSED: return "check the card with nvidia-smi";
    default: return {};
  }
}

}  // namespace

const Driver& driver() {
  struct Tables {
    Driver opened = open_driver();
    uint32_t generation = fork_generation();
    Driver forked = forked_driver();
  };
  // Never destroyed, since a global engine may die after it.
  static const Tables* const kTables = new Tables;
  const bool is_forked = kTables->generation != fork_generation() && kTables->opened.problem.empty();
  return is_forked ? kTables->forked : kTables->opened;
}

void check(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  if (!driver().problem.empty()) fail_invalid("the GPU cannot be used: {}", driver().problem);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail_invalid("the GPU ran out of memory while {}; use smaller shapes, or free some of its memory", doing);
  }
  const std::string failure = fmt::format("the GPU failed while {} ({})", doing, describe(driver(), result));
  if (const std::string_view remedy = remedy_for(result); !remedy.empty())
    fail_invalid("{}; {}", failure, remedy);
  fail_internal(failure);
}

}  // namespace castiron::cuda
