#include "runtime/cuda/driver.h"

#include "base/error.h"
#include "base/system.h"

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
  const std::optional<SharedLibrary> library = SharedLibrary::open("libcuda.so.1", reason);
  if (!library) return {.problem = "the NVIDIA driver (libcuda.so.1) is not installed"};
  bool complete = true;
#define CASTIRON_TEXT(name) #name
#define CASTIRON_LOAD(name)                                                                \
  table.name = reinterpret_cast<decltype(table.name)>(library->find(CASTIRON_TEXT(name))); \
  complete = complete && table.name != nullptr;
  CASTIRON_DRIVER_FUNCTIONS(CASTIRON_LOAD)
#undef CASTIRON_LOAD
#undef CASTIRON_TEXT
  int version = 0;
  if (table.cuDriverGetVersion != nullptr) table.cuDriverGetVersion(&version);
  if (!complete || version / 1000 < CUDA_VERSION / 1000) {
    table.problem = fmt::format(
        "the NVIDIA driver supports CUDA {}.{}, and Castiron needs one for CUDA {} (release 580 or later)",
        version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
  } else if (const CUresult result = table.cuInit(0); result != CUDA_SUCCESS) {
    table.problem = fmt::format("the NVIDIA driver does not start ({})", describe(table, result));
  }
  return table;
}

}  // namespace

const Driver& driver() {
  static const Driver kTable = open_driver();
  return kTable;
}

void check(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail_invalid("the GPU ran out of memory while {}; use smaller shapes, or free some of its memory", doing);
  }
  fail_internal(fmt::format("the GPU failed while {} ({})", doing, describe(driver(), result)));
}

}  // namespace castiron::cuda
