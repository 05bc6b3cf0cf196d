#include "targets/cuda/codegen/config.h"

#include <fmt/core.h>

#include "targets/cuda/codegen/source.h"

namespace castiron::cuda {

KernelConfig& KernelConfig::number(std::string_view name, int64_t value) {
  members_ += fmt::format("static constexpr int {} = {};\n", name, value);
  return *this;
}

KernelConfig& KernelConfig::flag(std::string_view name, bool value) {
  members_ += fmt::format("static constexpr bool {} = {};\n", name, value);
  return *this;
}

KernelConfig& KernelConfig::type(std::string_view name, DType dtype) {
  members_ += fmt::format("using {} = {};\n", name, type_name(dtype));
  return *this;
}

KernelConfig& KernelConfig::function(std::string_view text) {
  members_ += text;
  return *this;
}

}  // namespace castiron::cuda
