#pragma once

#include <string>
#include <string_view>

#include "castiron/tensor.h"

namespace castiron::cuda {

/// The `struct Config` that a kernel template is instantiated with, field by field. The kernel checks the
/// fields with static_asserts.
class KernelConfig {
 public:
  KernelConfig& number(std::string_view name, int64_t value);
  KernelConfig& flag(std::string_view name, bool value);
  KernelConfig& type(std::string_view name, DType dtype);
  /// The whole text of a static member function.
  KernelConfig& function(std::string_view text);

  /// For a struct of another name.
  const std::string& members() const { return members_; }
  std::string text() const { return "struct Config {\n" + members_ + "};\n"; }

 private:
  std::string members_;
};

}  // namespace castiron::cuda
