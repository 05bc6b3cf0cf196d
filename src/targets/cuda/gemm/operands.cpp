#include "targets/cuda/gemm/operands.h"

#include "base/error.h"

namespace castiron::cuda {

bool needs_im2col(const Gemm& gemm) {
  if (gemm.conv == nullptr || gemm.is_volume()) return gemm.is_volume();
  const op::Conv& conv = gemm.conv->attributes;
  const View& x = gemm.a;
  Dim next = x.strides[2];
  for (int axis = 2; axis >= 0; --axis) {
    if (x.shape[axis] == 1) continue;
    if (next == 0) next = x.strides[axis];
    if (x.strides[axis] != next) return true;
    next = next * x.shape[axis];
  }
  return gemm.block || gemm.taps() != 1 || conv.strides != std::vector<int64_t>{1, 1} ||
         conv.before != Shape{0, 0} || conv.after != Shape{0, 0};
}

int row_axis_of(const Gemm& gemm) { return gemm.a.shape[2] != 1 ? 2 : gemm.a.shape[1] != 1 ? 1 : 0; }

bool has_few_taps(const Gemm& gemm) {
  constexpr int64_t kBits = 31;
  return gemm.conv == nullptr || gemm.depth().taps + gemm.kernel_height() + gemm.b.shape[2].value() <= kBits;
}

std::string print_matrices(KernelSource& source, const View& view, int line_axis, int k_axis) {
  const std::string data = source.operand(view.operand);
  const std::string offset = source.size(view.offset);
  return fmt::format("StridedMatrices<{}>{{{} + {}, {}}}",
                     type_name(source.region().operands[view.operand].dtype), data, offset,
                     source.sizes({view.shape[1], view.strides[0], view.strides[1], view.shape[line_axis],
                                   view.strides[line_axis], view.shape[k_axis], view.strides[k_axis]}));
}

std::string print_im2col(KernelSource& source, const Gemm& gemm, const Dim& channels) {
  const View& x = gemm.a;
  const op::Conv& conv = gemm.conv->attributes;
  const std::string data = source.operand(x.operand);
  const std::string offset = source.size(x.offset);
  const ConvDepth depth = gemm.depth();
  return fmt::format("Im2col<{}, {}>{{{} + {}, {}}}", type_name(gemm.types.a), gemm.is_volume(), data, offset,
                     source.sizes({gemm.m,
                                   gemm.k,
                                   x.strides[0],
                                   x.strides[1],
                                   x.strides[2],
                                   x.shape[1],
                                   x.shape[2],
                                   channels,
                                   gemm.conv->output_height,
                                   gemm.conv->output_width,
                                   gemm.b.shape[2],
                                   conv.strides[0],
                                   conv.strides[1],
                                   conv.dilations[0],
                                   conv.dilations[1],
                                   conv.before[0],
                                   conv.before[1],
                                   gemm.block ? gemm.block->filters : 0,
                                   depth.x_stride,
                                   depth.extent,
                                   depth.output_extent,
                                   gemm.kernel_height(),
                                   depth.stride,
                                   depth.dilation,
                                   depth.before}));
}

std::string print_lines_of_a(KernelSource& source, const Gemm& gemm) {
  if (gemm.conv == nullptr) return print_matrices(source, gemm.a, 2, 3);
  if (!needs_im2col(gemm)) {
    View pixels = gemm.a;
    pixels.shape = {1, 1, gemm.m, gemm.k};
    pixels.strides = {0, 0, gemm.a.strides[row_axis_of(gemm)], 1};
    return print_matrices(source, pixels, 2, 3);
  }
  std::string image = print_im2col(source, gemm, gemm.channels());
  if (!has_few_taps(gemm)) return image;
  return fmt::format("MaskedIm2col<{}, {}, {}, {}, {}>{{{}}}", type_name(gemm.types.a), gemm.depth().taps,
                     gemm.kernel_height(), gemm.b.shape[2].value(), gemm.is_volume(), image);
}

}  // namespace castiron::cuda
