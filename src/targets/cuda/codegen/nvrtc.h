#pragma once

#include <string>

#include "castiron/tensor.h"

namespace castiron::cuda {

/// Changes with NVRTC's version and with the text of any kernel header.
std::string compiler_identity();

/// The cubin or PTX for `source`, which may include the headers of kernels/. Results are cached on disk.
/// $CASTIRON_DUMP_KERNELS names a folder for each source with ptxas's report on it.
Tensor compile_source(const std::string& source, int capability, bool as_ptx);

/// ptxas's report on registers, spills and shared memory, and any warnings. It is never cached.
std::string resource_report(const std::string& source, int capability);

}  // namespace castiron::cuda
