#include "targets/cpu/lower_requantize.h"

#include <bit>
#include <cmath>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "runtime/cpu/gemm/requantize.h"
#include "targets/cpu/epilogue_matcher.h"

namespace castiron::cpu {
namespace {

using loop::Ref;
using Values = std::vector<double>;

bool is_uniform(const Values& values) { return std::ranges::count(values, values[0]) == std::ssize(values); }

// The rounding to 8 bits that a Quantize does: saturate(round(value) + zero point), or only the saturation.
struct Saturation {
  int steps = 1;
  double zero_point = 0;
  DType dtype = DType::kU8;

  /// The least rounded value that it keeps.
  double least() const { return (dtype == DType::kI8 ? -128 : 0) - zero_point; }
};

// Keeps the current value in the form clamp((sum + offset) * scale + bias + addend * addend scale). Once it
// has been quantized and dequantized, its steps take the place of the sum, and all columns have one scale and
// bias.
class Folder {
 public:
  Folder(LoopProgram program, int64_t columns, CallBuilder& call)
      : matcher_(std::move(program), call),
        call_(call),
        offsets_(columns),
        scales_(columns, 1),
        biases_(columns) {
    stored_.addend_dtype = static_cast<uint8_t>(DType::kF32);
  }

  std::unique_ptr<format::EpilogueT> run(std::span<const int64_t> weight_sums) {
    while (take_offset() || take_corrections()) matcher_.advance();
    const loop::Apply* cast = matcher_.next();
    DType dtype = DType::kI32;
    if (cast != nullptr && cast->fn == Fn::kCast && cast->to == DType::kF32) {
      matcher_.advance();
      while (take_shift() || take_factor() || take_run_time_factor() || take_addend() || take_bound() ||
             take_rounding())
        matcher_.advance();
      dtype = finish_floats();
    } else if (const std::optional<format::Rows> result = matcher_.stored_rows(dtype)) {
      epilogue_->result = std::make_unique<format::Rows>(*result);
    } else {
      matcher_.interpret_rest(*epilogue_);
    }
    epilogue_->low = static_cast<float>(low_);
    epilogue_->high = static_cast<float>(high_);
    if (rounded_) {
      stored_.rounding = std::make_unique<format::Rounding>(stored_.rounding->low(), stored_.rounding->high(),
                                                            scales_[0], biases_[0]);
      std::tie(scales_, biases_) = *rounded_;
    }
    stored_.columns = call_.add_buffer(table(weight_sums));
    stored_.addend_scale = static_cast<float>(addend_scale_);
    stored_.dtype = static_cast<uint8_t>(dtype);
    epilogue_->requantize = std::make_unique<format::RequantizeT>(std::move(stored_));
    return std::move(epilogue_);
  }

 private:
  int64_t columns() const { return std::ssize(scales_); }
  bool is_clamped() const { return low_ != -HUGE_VAL || high_ != HUGE_VAL; }

  std::optional<Values> loaded_columns(const loop::Load& load) const {
    const std::shared_ptr<const Weight>& constant = call_.region().operands[load.operand].constant;
    const std::optional<Affine> walk = as_affine(load.offset, matcher_.program().outer[2].variable);
    if (!constant || load.guard || load.gathered || !walk || !walk->base.is_constant() ||
        !walk->stride.is_constant()) {
      return std::nullopt;
    }
    return to_doubles(strided_copy(constant->elements(), {columns()}, std::array{walk->stride.value()},
                                   walk->base.value()));
  }

  // Its value in each column, if that is a finite constant.
  std::optional<Values> constant(std::optional<Ref> ref) const {
    if (!ref) return std::nullopt;
    const loop::Instruction& instruction = matcher_.at(*ref);
    std::optional<Values> values;
    if (const auto* literal = instruction.as<loop::Literal>())
      values = Values(columns(), to_doubles(literal->value)[0]);
    if (const auto* load = instruction.as<loop::Load>()) values = loaded_columns(*load);
    return values && std::ranges::all_of(*values, [](double x) { return std::isfinite(x); }) ? values
                                                                                             : std::nullopt;
  }

  std::optional<Values> next_shift() const {
    std::optional<Values> values = constant(matcher_.other_operand(Fn::kSub));
    if (!values) return constant(matcher_.other_operand(Fn::kAdd));
    for (double& value : *values) value = -value;
    return values;
  }

  bool take_offset() {
    const std::optional<Values> values = next_shift();
    for (int64_t i = 0; values && i < columns(); ++i) offsets_[i] += std::llround((*values)[i]);
    return values.has_value();
  }

  // Loaded values that differ at most from column to column.
  std::unique_ptr<format::Columns> run_time_columns(std::optional<Ref> ref, DType dtype) {
    const auto* load = ref ? matcher_.at(*ref).as<loop::Load>() : nullptr;
    if (load == nullptr || load->guard || load->gathered ||
        call_.region().operands[load->operand].dtype != dtype)
      return nullptr;
    const std::optional<Affine> walk = as_affine(load->offset, matcher_.program().outer[2].variable);
    if (!walk || walk->base.has_index() || walk->stride.has_index()) return nullptr;
    return std::make_unique<format::Columns>(call_.buffer(load->operand), call_.parameter(walk->base),
                                             call_.parameter(walk->stride));
  }

  bool take_corrections() {
    if (stored_.corrections) return false;
    stored_.corrections = run_time_columns(matcher_.other_operand(Fn::kSub), DType::kI32);
    return stored_.corrections != nullptr;
  }

  bool take_run_time_factor() {
    if (stored_.factors || rounded_ || is_clamped() || !epilogue_->addends.empty() ||
        biases_ != Values(columns()))
      return false;
    stored_.factors = run_time_columns(matcher_.other_operand(Fn::kMul), DType::kF32);
    return stored_.factors != nullptr;
  }

  bool take_shift() {
    const std::optional<Values> values = next_shift();
    if (!values || ((is_clamped() || rounded_) && !is_uniform(*values))) return false;
    for (int64_t i = 0; i < columns(); ++i) biases_[i] += (*values)[i];
    low_ += values->front();
    high_ += values->front();
    return true;
  }

  bool take_factor() {
    std::optional<Values> values = constant(matcher_.other_operand(Fn::kDiv));
    if (values && contains(*values, 0.0)) return false;
    if (values) std::ranges::transform(*values, values->begin(), [](double x) { return 1 / x; });
    if (!values) values = constant(matcher_.other_operand(Fn::kMul));
    if (!values || (rounded_ && !is_uniform(*values))) return false;
    if (is_clamped() || !epilogue_->addends.empty()) {
      if (!is_uniform(*values) || values->front() <= 0) return false;
      for (double* each : {&low_, &high_, &addend_scale_}) *each *= values->front();
    }
    for (int64_t i = 0; i < columns(); ++i) {
      scales_[i] *= (*values)[i];
      biases_[i] *= (*values)[i];
    }
    return true;
  }

  // The addend is floats or bytes that are loaded, and then scaled and shifted by literals.
  bool take_addend() {
    std::optional<Ref> ref = matcher_.other_operand(Fn::kAdd);
    if (!ref || is_clamped() || !epilogue_->addends.empty()) return false;
    double scale = 1;
    double shift = 0;
    DType dtype = DType::kF32;
    while (const auto* apply = matcher_.at(*ref).as<loop::Apply>()) {
      ref = apply->arguments[0];
      if (apply->fn == Fn::kCast && apply->to == DType::kF32 && is_8_bit_integer(apply->from)) {
        dtype = apply->from;
        break;
      }
      if (apply->fn != Fn::kMul && apply->fn != Fn::kAdd && apply->fn != Fn::kSub) return false;
      const bool is_swapped = apply->fn != Fn::kSub && matcher_.literal(ref);
      const std::optional<float> literal = matcher_.literal(apply->arguments[is_swapped ? 0 : 1]);
      if (!literal || !std::isfinite(*literal)) return false;
      if (is_swapped) ref = apply->arguments[1];
      if (apply->fn == Fn::kMul) scale *= *literal;
      if (apply->fn != Fn::kMul) shift += (apply->fn == Fn::kSub ? -scale : scale) * *literal;
    }
    const std::optional<format::Rows> rows = matcher_.loaded_rows(*ref, dtype);
    if (!rows) return false;
    epilogue_->addends.push_back(*rows);
    stored_.addend_dtype = static_cast<uint8_t>(dtype);
    addend_scale_ = scale;
    for (double& bias : biases_) bias += shift;
    return true;
  }

  void clamp(double low, double high) {
    low_ = std::clamp(low_, low, high);
    high_ = std::clamp(high_, low, high);
  }

  bool take_bound() {
    const std::optional<float> low = matcher_.literal(matcher_.other_operand(Fn::kMax));
    const std::optional<float> high = matcher_.literal(matcher_.other_operand(Fn::kMin));
    clamp(low.value_or(-HUGE_VALF), high.value_or(HUGE_VALF));
    return low || high;
  }

  // Takes `probe` past the Saturation that comes next, if one does.
  static std::optional<Saturation> pass_saturation(EpilogueMatcher& probe) {
    Saturation found;
    const auto is_next = [&](Fn fn) { return probe.next() != nullptr && probe.next()->fn == fn; };
    if (is_next(Fn::kRound)) {
      for (probe.advance(), ++found.steps; is_next(Fn::kAdd) || is_next(Fn::kSub);
           probe.advance(), ++found.steps) {
        const std::optional<float> shift = probe.literal(probe.other_operand(probe.next()->fn));
        if (!shift || *shift != std::round(*shift) || std::abs(*shift) > 255) return std::nullopt;
        found.zero_point += is_next(Fn::kAdd) ? *shift : -*shift;
      }
    }
    if (!is_next(Fn::kSaturate) || is_float(probe.next()->to)) return std::nullopt;
    found.dtype = probe.next()->to;
    probe.advance();
    return found;
  }

  // A Quantize and the start of its Dequantize, as files have them between a convolution and its residual.
  bool take_rounding() {
    EpilogueMatcher probe = matcher_;
    const std::optional<Saturation> saturation = pass_saturation(probe);
    const loop::Apply* cast = saturation ? probe.next() : nullptr;
    if (cast == nullptr || cast->fn != Fn::kCast || cast->to != DType::kF32 || rounded_ ||
        !epilogue_->addends.empty())
      return false;
    clamp(saturation->least(), saturation->least() + 255);
    stored_.rounding = std::make_unique<format::Rounding>(std::exchange(low_, -HUGE_VAL),
                                                          std::exchange(high_, HUGE_VAL), 1, 0);
    rounded_.emplace(std::exchange(scales_, Values(columns(), 1)),
                     std::exchange(biases_, Values(columns(), saturation->zero_point)));
    for (int step = 0; step < saturation->steps; ++step) matcher_.advance();
    return true;
  }

  // Gives the type that the requantizer writes.
  DType finish_floats() {
    EpilogueMatcher probe = matcher_;
    const std::optional<Saturation> saturation = pass_saturation(probe);
    const std::optional<format::Rows> bytes =
        saturation ? probe.stored_rows(saturation->dtype) : std::nullopt;
    if (!bytes) {
      matcher_.finish(*epilogue_);
      return DType::kF32;
    }
    epilogue_->result = std::make_unique<format::Rows>(*bytes);
    stored_.zero_point = static_cast<int>(saturation->zero_point);
    clamp(saturation->least(), saturation->least() + 255);
    return saturation->dtype;
  }

  Tensor table(std::span<const int64_t> weight_sums) const {
    const int64_t length = columns() + kPanelWidth;
    Tensor result(DType::kI32, {ColumnTable::kArrays, length});
    const std::span<int32_t> bits = result.values<int32_t>();
    for (int64_t i = 0; i < columns(); ++i) {
      bits[i] = static_cast<int32_t>(offsets_[i]);
      bits[length + i] = static_cast<int32_t>(offsets_[i] - 128 * weight_sums[i]);
      bits[2 * length + i] = std::bit_cast<int32_t>(static_cast<float>(scales_[i]));
      bits[3 * length + i] = std::bit_cast<int32_t>(static_cast<float>(biases_[i]));
    }
    return result;
  }

  EpilogueMatcher matcher_;
  CallBuilder& call_;
  std::unique_ptr<format::EpilogueT> epilogue_ = std::make_unique<format::EpilogueT>();
  std::vector<int64_t> offsets_;
  Values scales_, biases_;
  format::RequantizeT stored_;
  /// The scales and biases that came before the rounding, if there was one.
  std::optional<std::pair<Values, Values>> rounded_;
  double addend_scale_ = 1;
  double low_ = -HUGE_VAL;
  double high_ = HUGE_VAL;
};

}  // namespace

std::unique_ptr<format::EpilogueT> lower_requantize(LoopProgram program, std::span<const int64_t> weight_sums,
                                                    CallBuilder& call) {
  return Folder(std::move(program), std::ssize(weight_sums), call).run(weight_sums);
}

}  // namespace castiron::cpu
