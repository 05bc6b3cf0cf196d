#include "targets/cuda/gemm/column_sums.h"

#include <numeric>

#include "base/error.h"
#include "base/tensor_ops.h"

namespace castiron::cuda {

ColumnSums print_column_sums(KernelSource& source, const Gemm& gemm, const Dim& parts, int run) {
  if (!gemm.takes_moments()) return {};
  const auto& [operand, moments] = *gemm.conv->result_moments;
  const Dim& images = gemm.a.shape[0];
  const Dim pixels = gemm.depth().output_extent * gemm.conv->output_height * gemm.conv->output_width;
  const int64_t members = gemm.n.value() / moments.groups;
  const int64_t bundle = std::gcd(members, run);
  const int threads = parts.opt() * members / bundle <= 1024 ? 128 : 1024;
  const std::string array =
      fmt::format("reinterpret_cast<float2*>({})",
                  source.scratch(2 * gemm.n.value() / bundle * images * parts, DType::kF32));
  const std::string sizes = source.sizes({images, pixels, moments.groups, members, members / bundle, parts});
  return {bundle, array,
          KernelText{.entry = "joined_column_sums",
                     // It has the convolution's parameters, among which may be a TensorMap.
                     .headers = {"hopper.cuh", "column_sums.cuh"},
                     .body = fmt::format("join_column_sums<{}>({{{}}}, {}, {}, {});\n", threads, sizes,
                                         literal_text(scalar_tensor(moments.epsilon, DType::kF32)), array,
                                         source.operand(operand)),
                     .blocks = images * moments.groups,
                     .threads = threads}};
}

}  // namespace castiron::cuda
