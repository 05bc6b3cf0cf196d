#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "castiron/tensor.h"

namespace castiron::tvm {

/// The tensors of a file that `tvm.runtime.save_param_dict_to_file` wrote, by name.
std::map<std::string, Tensor> read_params(const std::filesystem::path& path);

}  // namespace castiron::tvm
