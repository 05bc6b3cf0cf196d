// Calls of cuBLASLt and cuDNN, for the 16-bit GEMMs whose whole epilogue they can apply.
#include <algorithm>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "runtime/cuda/libraries.h"
#include "targets/cuda/gemm/gemm.h"
#include "targets/cuda/gemm/weights.h"

namespace castiron::cuda {
namespace {

// An epilogue as activation(accumulator + bias + residual), with the numbers of its operands.
struct PlainEpilogue {
  std::optional<int> bias, residual;
  LibraryCall::Activation activation = LibraryCall::kNone;
  int result = 0;
};

std::optional<PlainEpilogue> as_plain(const Gemm& gemm) {
  const std::vector<loop::Instruction>& code = gemm.epilogue.code;
  const Dim& column = gemm.epilogue.outer.back().variable;
  const Dim dense = gemm.epilogue.outer.end()[-2].variable * gemm.n + column;
  const auto is_dense = [&](int operand, const Dim& offset) {
    return offset == dense && gemm.region.operands[operand].dtype == gemm.types.a;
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
    } else if (!plain.bias && load->offset == column && gemm.region.operands[load->operand].constant) {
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

Kernel build(const Gemm& gemm, const PlainEpilogue& plain, const std::string& library, int choice) {
  const Tensor bias =
      plain.bias ? converted(gemm.region.operands[*plain.bias].constant->current_elements(), gemm.types.a)
                 : Tensor(gemm.types.a, {gemm.n.value()});
  Kernel kernel{{gemm.a.operand, packed_weights(gemm, {WeightLayout::Kind::kKMajor}), bias, plain.result,
                 Kernel::Scratch{LibraryCall::kScratchBytes}}};
  if (plain.residual) kernel.buffers.emplace_back(*plain.residual);
  Launch launch;
  launch.grid[0] = gemm.m;
  launch.arguments = {Pointer{0}, Pointer{1}, Pointer{2}, plain.residual ? Argument(Pointer{5}) : Int64{0},
                      Pointer{3}, Pointer{4}};
  const auto add = [&](const Shape& values) {
    for (const Dim& value : values) launch.arguments.emplace_back(Int32{value});
  };
  add({static_cast<int>(gemm.types.a), static_cast<int>(plain.activation), choice});
  add(gemm.a.shape);
  if (const ConvRegion* conv = gemm.conv) {
    add({gemm.n, conv->output_height, conv->output_width, gemm.b.shape[1], gemm.b.shape[2]});
    add(to_shape(conv->attributes.strides));
    add(to_shape(conv->attributes.dilations));
    add(conv->attributes.before);
  } else {
    add({gemm.n, gemm.a.shape[1], gemm.a.shape[2], 1, 1, 1, 1, 1, 1, 0, 0});
  }
  launch.library = library;
  kernel.code = std::make_shared<Launches>(std::vector{std::move(launch)});
  return kernel;
}

}  // namespace

std::vector<Tactic> library_tactics(const SharedGemm& gemm) {
  const ConvRegion* conv = gemm->conv;
  if (gemm->element_bytes() != 2 || !gemm->packs_weights() || gemm->blocks() != nullptr ||
      !is_dense(gemm->a) || !is_aligned(gemm->a, 3, gemm->types.a) || !surely_multiple(gemm->n, 8) ||
      gemm->n * gemm->k == 0 || gemm->has_added_zeros() || gemm->is_volume() || gemm->pairing() != 1 ||
      (conv == nullptr && (gemm->matmul->norm || gemm->matmul->result_sums)) ||
      (conv != nullptr &&
       (conv->attributes.groups != 1 || conv->attributes.before != conv->attributes.after))) {
    return {};
  }
  const std::optional<PlainEpilogue> plain = as_plain(*gemm);
  if (!plain) return {};
  std::vector<Tactic> tactics;
  const auto offer = [&](const std::string& library, int choice) {
    tactics.push_back({fmt::format("{}_{}", library, choice),
                       [=] { return build(*gemm, *plain, library, choice); }, library,
                       WeightLayout().name()});
  };
  constexpr int kSuggestions = 3;
  const bool is_pointwise = conv == nullptr || (gemm->taps() == 1 && conv->attributes.before == Shape{0, 0} &&
                                                conv->attributes.strides == std::vector<int64_t>{1, 1});
  for (int choice = 0; is_pointwise && choice < kSuggestions; ++choice) offer("cublaslt", choice);
  if (conv != nullptr && plain->activation != LibraryCall::kGeluTanh) offer("cudnn", 0);
  return tactics;
}

}  // namespace castiron::cuda
