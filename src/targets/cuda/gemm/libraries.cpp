// Calls of cuBLASLt and cuDNN, for the 16-bit products whose whole epilogue they can apply.
#include <algorithm>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "runtime/cuda/libraries.h"
#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {
namespace {

// An epilogue as activation(sums + bias + residual), with the numbers of its operands.
struct PlainEpilogue {
  std::optional<int> bias, residual;
  LibraryCall::Activation activation = LibraryCall::kNone;
  int result = 0;
};

std::optional<PlainEpilogue> as_plain(const Product& product) {
  const std::vector<loop::Instruction>& code = product.epilogue.code;
  const Dim& column = product.epilogue.outer.back().variable;
  const Dim dense = product.epilogue.outer.end()[-2].variable * product.columns + column;
  const auto is_dense = [&](int operand, const Dim& offset) {
    return offset == dense && product.region.operands[operand].dtype == product.dtype;
  };
  const loop::Store& store = *code.back().as<loop::Store>();
  if (!is_dense(store.operand, store.offset)) return std::nullopt;
  PlainEpilogue plain{.result = store.operand};
  std::vector<loop::Ref> terms{store.value};
  if (const auto* last = code[store.value].as<loop::Apply>(); last != nullptr && last->fn != Fn::kAdd) {
    const auto* bound = code[last->arguments.back()].as<loop::Literal>();
    const bool is_relu = last->fn == Fn::kMax && bound != nullptr && to_doubles(bound->value)[0] == 0;
    if (!is_relu && last->fn != Fn::kGeluTanh) return std::nullopt;
    plain.activation = is_relu ? LibraryCall::kRelu : LibraryCall::kGeluTanh;
    terms = {last->arguments[0]};
  }
  int accumulators = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const auto* sum = code[terms[i]].as<loop::Apply>();
    const auto* load = code[terms[i]].as<loop::Load>();
    if (sum != nullptr && sum->fn == Fn::kAdd && terms.size() < 4) {
      terms.insert(terms.end(), sum->arguments.begin(), sum->arguments.end());
    } else if (code[terms[i]].as<loop::Accumulator>() != nullptr) {
      ++accumulators;
    } else if (load == nullptr || load->guard || load->gathered) {
      return std::nullopt;
    } else if (!plain.bias && load->offset == column && product.region.operands[load->operand].constant) {
      plain.bias = load->operand;
    } else if (!plain.residual && is_dense(load->operand, load->offset)) {
      plain.residual = load->operand;
    } else {
      return std::nullopt;
    }
  }
  return accumulators == 1 ? std::optional(plain) : std::nullopt;
}

bool is_dense(const View& view) {
  Dim stride = 1;
  for (int axis = 3; axis >= 0; stride = stride * view.shape[axis--]) {
    if (!(view.strides[axis] == stride) && !(view.shape[axis] == 1)) return false;
  }
  return view.offset == 0;
}

Kernel build(const Product& product, const PlainEpilogue& plain, const std::string& library, int choice) {
  const Tensor bias = plain.bias
                          ? converted(product.region.operands[*plain.bias].constant.value(), product.dtype)
                          : Tensor(product.dtype, {product.columns.value()});
  Kernel kernel{{product.a.operand, product.weights({}), bias, plain.result,
                 Kernel::Scratch{LibraryCall::kScratchBytes}}};
  if (plain.residual) kernel.buffers.emplace_back(*plain.residual);
  Launch launch;
  launch.grid[0] = product.rows;
  launch.arguments = {Pointer{0}, Pointer{1}, Pointer{2}, plain.residual ? Argument(Pointer{5}) : Int64{0},
                      Pointer{3}, Pointer{4}};
  const auto add = [&](const Shape& values) {
    for (const Dim& value : values) launch.arguments.emplace_back(Int32{value});
  };
  add({static_cast<int>(product.dtype), static_cast<int>(plain.activation), choice});
  add(product.a.shape);
  if (const ConvRegion* conv = product.conv) {
    add({product.columns, conv->output_height, conv->output_width, product.b.shape[1], product.b.shape[2]});
    add(to_shape(conv->attributes.strides));
    add(to_shape(conv->attributes.dilations));
    add(conv->attributes.before);
  } else {
    add({product.columns, product.a.shape[1], product.a.shape[2], 1, 1, 1, 1, 1, 1, 0, 0});
  }
  launch.library = library;
  kernel.code = std::make_shared<Launches>(Launches{{std::move(launch)}});
  return kernel;
}

}  // namespace

std::vector<Tactic> library_tactics(const SharedProduct& product) {
  const ConvRegion* conv = product->conv;
  if (product->element_bytes() != 2 || !product->has_weights() || !is_dense(product->a) ||
      !is_aligned(product->a, 3, product->dtype) || !surely_multiple(product->columns, 8) ||
      product->columns * product->depth == 0 || product->has_added_zeros() ||
      (conv != nullptr &&
       (conv->attributes.groups != 1 || conv->attributes.before != conv->attributes.after))) {
    return {};
  }
  const std::optional<PlainEpilogue> plain = as_plain(*product);
  if (!plain) return {};
  std::vector<Tactic> tactics;
  const auto offer = [&](const std::string& library, int choice) {
    tactics.push_back({fmt::format("{}_{}", library, choice),
                       [=] { return build(*product, *plain, library, choice); }, library});
  };
  constexpr int kSuggestions = 3;
  const bool is_pointwise =
      conv == nullptr || (product->taps() == 1 && conv->attributes.before == Shape{0, 0} &&
                          conv->attributes.strides == std::vector<int64_t>{1, 1});
  for (int choice = 0; is_pointwise && choice < kSuggestions; ++choice) offer("cublaslt", choice);
  if (conv != nullptr && plain->activation != LibraryCall::kGeluTanh) offer("cudnn", 0);
  return tactics;
}

}  // namespace castiron::cuda
