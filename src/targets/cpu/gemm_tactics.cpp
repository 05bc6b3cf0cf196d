#include "targets/cpu/gemm_tactics.h"

#include <algorithm>

#include "base/numeric.h"
#include "runtime/cpu/gemm/int8_kernels.h"
#include "runtime/cpu/gemm/winograd.h"
#include "targets/cpu/lower_epilogue.h"
#include "targets/cpu/lower_requantize.h"
#include "targets/cpu/onednn_tactics.h"
#include "targets/cpu/pack_weights.h"

namespace castiron::cpu {
namespace {

using format::Blocking;
using format::ConvMethod;

// Enough to hide the fetching of weights, and a multiple of the micro-kernel's six.
constexpr int kBlockRows = 264;

std::string name_of(std::string_view method, const Blocking& blocking) {
  return fmt::format("{}_{}x{}x{}", method, blocking.rows(), blocking.columns(), blocking.size_k());
}

// A block of weights and the next one should fit the second-level cache, beside the rows that pass by.
std::vector<Blocking> blockings(int64_t size_k, int64_t columns) {
  std::vector<Blocking> result;
  for (const int64_t elements : {24576, 49152}) {
    const int64_t deep = std::clamp<int64_t>(round_up(size_k, 16), 16, elements / 64);
    const int64_t wide =
        std::clamp<int64_t>(std::min(elements / deep / 64 * 64, round_up(columns, 64)), 64, 512);
    const Blocking blocking(kBlockRows, static_cast<int>(wide), static_cast<int>(deep));
    if (result.empty() || name_of("", blocking) != name_of("", result.back())) result.push_back(blocking);
  }
  return result;
}

std::unique_ptr<format::WeightsT> add_weights(Tensor packed, int64_t columns, CallBuilder& call) {
  auto weights = std::make_unique<format::WeightsT>();
  weights->layout = is_float(packed.dtype()) ? format::Layout::Panels16 : format::Layout::Quads16;
  if (is_float(packed.dtype())) weights->dtype = static_cast<uint8_t>(packed.dtype());
  weights->matrices = packed.shape()[0];
  weights->size_k = packed.shape()[2];
  weights->columns = columns;
  call.add_buffer(std::move(packed));
  return weights;
}

// For weights that are tied to a table. The plan holds that alone, and the kernel packs it when it is loaded.
std::unique_ptr<format::WeightsT> add_tied_weights(const View& view, CallBuilder& call) {
  auto weights = std::make_unique<format::WeightsT>();
  weights->layout = format::Layout::Strided;
  weights->dtype = static_cast<uint8_t>(call.region().operands[view.operand].dtype);
  weights->matrices = 1;
  weights->size_k = view.shape[2].value();
  weights->columns = view.shape[3].value();
  weights->offset = view.offset.value();
  weights->k_stride = view.strides[2].value();
  weights->column_stride = view.strides[3].value();
  call.add_buffer(view.operand);
  return weights;
}

std::unique_ptr<format::WeightsT> add_block_weights(const BlockMatrix& blocks, CallBuilder& call) {
  const BlockLayout& layout = blocks.layout();
  auto weights = std::make_unique<format::WeightsT>();
  weights->layout = format::Layout::Blocks;
  weights->dtype = static_cast<uint8_t>(layout.scale_dtype);
  weights->matrices = 1;
  weights->size_k = layout.size_k;
  weights->columns = layout.columns;
  weights->format = static_cast<uint8_t>(layout.format);
  weights->block = layout.block;
  weights->has_zero_points = layout.has_zero_points;
  call.add_buffer(blocks.words());
  return weights;
}

bool is_one_fixed_matrix(const View& view) {
  const auto shape = static_shape(view.shape);
  const auto strides = static_shape(view.strides);
  return shape && strides && view.offset.is_constant() && (*shape)[0] * (*shape)[1] == 1 &&
         (*shape)[2] * (*shape)[3] > 0;
}

castiron::Kernel build_matmul(const Region& region, const MatMulRegion& work, const Blocking& blocking) {
  CallBuilder call(region);
  format::MatMulT matmul;
  const Shape& a = work.a.shape;
  call.add_sizes(MatMulSizes<Dim>{a[0], a[1], a[2], a[3], work.b.shape[3], strided(work.a), strided(work.b)});
  call.add_buffer(work.a.operand);
  const Operand& b = region.operands[work.b.operand];
  if (const BlockMatrix* blocks = block_weights_of(region)) {
    matmul.weights = add_block_weights(*blocks, call);
  } else if (b.buffer < 0 && is_one_fixed_matrix(work.b)) {
    const Tensor packed =
        region.packed->get("panels", [&] { return pack_matrix(b.constant->current_elements(), work.b); });
    matmul.weights = add_weights(packed, work.b.shape[3].value(), call);
  } else if (work.is_tied) {
    matmul.weights = add_tied_weights(work.b, call);
  } else {
    call.add_buffer(work.b.operand);
  }
  matmul.blocking = std::make_unique<Blocking>(blocking);
  matmul.epilogue = lower_epilogue(work.epilogue, call);
  return call.finish(std::move(matmul));
}

castiron::Kernel build_conv(const Region& region, const ConvRegion& work, ConvMethod method,
                            const Blocking& blocking) {
  CallBuilder call(region);
  const op::Conv& attributes = work.attributes;
  call.add_image(work);
  const Weight& constant = *region.operands[work.weights.operand].constant;
  const int64_t matrices = method == ConvMethod::Direct ? attributes.groups : 1;
  format::ConvT conv;
  conv.method = method;
  conv.down = window_of(work, 0);
  conv.across = window_of(work, 1);
  conv.blocking = std::make_unique<Blocking>(blocking);
  const int64_t columns = work.weights.shape[0].value() / matrices;
  if (region.precision == Precision::kInt8) {
    PackedQuads packed = pack_quads(constant.current_elements(), work.weights, matrices);
    conv.weights = add_weights(std::move(packed.panels), columns, call);
    conv.quantized = std::make_unique<format::Int8Image>(work.weights.shape[3].value(),
                                                         region.operands[work.x.operand].dtype == DType::kI8);
    conv.epilogue = lower_requantize(work.epilogue, packed.sums, call);
  } else {
    const Tensor packed = region.packed->get(
        "panels", [&] { return pack_filters(constant.current_elements(), work.weights, matrices); });
    conv.weights = add_weights(packed, columns, call);
    conv.transforms_weights = patch_size(method) > 0;
    conv.epilogue = lower_epilogue(work.epilogue, call);
  }
  return call.finish(std::move(conv));
}

// The rows are one line of pixels.
ConvRegion as_conv(const MatMulRegion& work) {
  const View& a = work.a;
  const View& b = work.b;
  ensure(is_one_fixed_matrix(b) && a.shape[0] * a.shape[1] == 1, "an INT8 GEMM has several matrices");
  return {{a.operand, a.offset, a.shape, {0, 0, a.strides[2], 1}},
          {b.operand, b.offset, {b.shape[3], 1, 1, b.shape[2]}, {b.strides[3], 0, 0, b.strides[2]}},
          {{1, 1}, {1, 1}, {0, 0}, {0, 0}},
          1,
          a.shape[2],
          work.epilogue};
}

// In the time of one multiplication, for each pair of an input and an output channel. A network's weights
// come from main memory, which timing one layer over and over would hide.
double conv_cost(const ConvRegion& work, ConvMethod method) {
  constexpr double kFetch = 16;
  constexpr double kTransform = 10;
  const int size = patch_size(method);
  const double points = size > 0 ? (size + 2) * (size + 2) : 9;
  const auto count = [&](const Dim& extent, int64_t dilation) {
    // An image of any size is seldom as small as the extents that stand in for it.
    const int64_t outputs = std::max<int64_t>(extent.opt(), extent.range().max > 65536 ? 16 : 1);
    if (size > 0) return static_cast<double>(count_patches(outputs, size, dilation));
    return static_cast<double>(outputs) - 2.0 / 3 * static_cast<double>(std::min(dilation - 1, outputs));
  };
  const auto channels = static_cast<double>(work.weights.shape[3].value());
  const auto filters = static_cast<double>(work.weights.shape[0].value());
  const double arithmetic = static_cast<double>(work.x.shape[0].opt()) *
                            count(work.output_height, work.attributes.dilations[0]) *
                            count(work.output_width, work.attributes.dilations[1]) *
                            (size > 0 ? 1 + kTransform / channels + kTransform / filters : 1);
  return points * (std::max(arithmetic, kFetch) + 0.3 * std::min(arithmetic, kFetch));
}

std::vector<ConvMethod> conv_methods(const ConvRegion& work) {
  const op::Conv& attributes = work.attributes;
  const std::vector<int64_t> weights = static_shape(work.weights.shape).value();
  const std::vector<int64_t> ones{1, 1};
  if (attributes.groups > 1)
    return {weights[0] == attributes.groups && weights[3] == 1 ? ConvMethod::Depthwise : ConvMethod::Direct};
  if (weights[3] < 16 && weights[2] > 1 && attributes.dilations[1] == 1) return {ConvMethod::Stem};
  if (weights[1] != 3 || weights[2] != 3 || attributes.strides != ones) return {ConvMethod::Direct};
  std::vector<ConvMethod> methods{ConvMethod::Direct, ConvMethod::Winograd2, ConvMethod::Winograd4};
  std::ranges::stable_sort(methods, {}, [&](ConvMethod method) { return conv_cost(work, method); });
  const double least = conv_cost(work, methods[0]);
  std::erase_if(methods, [&](ConvMethod method) { return conv_cost(work, method) > 1.1 * least; });
  return methods;
}

std::vector<Blocking> winograd_blockings(int64_t channels) {
  const int patches = usual_patches(channels);
  const int size_k = static_cast<int>(std::min<int64_t>(channels, 65536));
  return {{patches, 64, size_k}, {patches / 12 * 6, 64, size_k}};
}

std::vector<Blocking> conv_blockings(const std::vector<int64_t>& weights, ConvMethod method) {
  if (patch_size(method) > 0) return winograd_blockings(weights[3]);
  if (method == ConvMethod::Depthwise) return {{60, 512, 1}};
  return blockings(weights[1] * weights[2] * weights[3], weights[0]);
}

}  // namespace

std::vector<Tactic> matmul_tactics(const Region& region, const MatMulRegion& work) {
  std::vector<Tactic> tactics;
  if (region.precision == Precision::kInt8) {
    for (const Blocking& blocking :
         blockings(ceil_div(work.b.shape[2].value(), kQuad), work.b.shape[3].value())) {
      tactics.push_back({name_of("int8_gemm", blocking), [&region, &work, blocking] {
                           return build_conv(region, as_conv(work), ConvMethod::Direct, blocking);
                         }});
    }
    return tactics;
  }
  // Blocks that suit a changing extent's opt value could be far too small for its other values.
  const auto at_most = [](const Dim& extent) { return std::min(extent.range().max, kUnbounded); };
  for (const Blocking& blocking : blockings(at_most(work.b.shape[2]), at_most(work.b.shape[3]))) {
    tactics.push_back({name_of("gemm", blocking),
                       [&region, &work, blocking] { return build_matmul(region, work, blocking); }});
  }
  if (region.operands[work.b.operand].buffer < 0 && is_one_fixed_matrix(work.b) &&
      work.a.shape[0] * work.a.shape[1] == 1 && block_weights_of(region) == nullptr) {
    // oneDNN's bands are of lines, so each row is one.
    ConvRegion lines = as_conv(work);
    std::swap(lines.x.shape[1], lines.x.shape[2]);
    std::swap(lines.x.strides[1], lines.x.strides[2]);
    std::swap(lines.output_height, lines.output_width);
    std::ranges::move(onednn_tactics(region, lines), std::back_inserter(tactics));
  }
  return tactics;
}

std::vector<Tactic> conv_tactics(const Region& region, const ConvRegion& work) {
  static constexpr std::array kNames = {"direct", "stem", "depthwise", "winograd2", "winograd4"};
  const bool is_int8 = region.precision == Precision::kInt8;
  std::vector<int64_t> weights = static_shape(work.weights.shape).value();
  if (is_int8) weights[3] = ceil_div(weights[3], kQuad);
  std::vector<Tactic> tactics;
  for (const ConvMethod method : conv_methods(work)) {
    for (const Blocking& blocking : conv_blockings(weights, is_int8 ? ConvMethod::Direct : method)) {
      tactics.push_back(
          {(is_int8 ? "int8_" : "") + name_of(kNames.at(static_cast<size_t>(method)), blocking),
           [&region, &work, method, blocking] { return build_conv(region, work, method, blocking); }});
    }
  }
  std::ranges::move(onednn_tactics(region, work), std::back_inserter(tactics));
  return tactics;
}

}  // namespace castiron::cpu
