#pragma once

#include <string>

#include "castiron/tensor.h"
#include "runtime/cuda/generations.h"

namespace castiron::cuda {

class Nvrtc;

/// Changes with the text of any kernel header.
std::string kernels_identity();

/// The cubin or PTX for `source`, which may include the headers of kernels/. Results are cached on disk.
/// $CASTIRON_DUMP_KERNELS names a folder for each source with ptxas's report on it.
Tensor compile_source(const Nvrtc& nvrtc, const std::string& source, const Architecture& architecture);

/// ptxas's report on registers, spills and shared memory, and any warnings. It is never cached.
std::string resource_report(const Nvrtc& nvrtc, const std::string& source, const Architecture& architecture);

}  // namespace castiron::cuda
