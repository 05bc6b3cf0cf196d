#include "compiler/refit/packing_recipes.h"

#include <algorithm>
#include <cmath>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/recipe_math.h"

namespace castiron {
namespace {

// Numbers are packed a digit at a time. Every float type holds 1 to 255 exactly, and 0 is left for padding.
constexpr uint32_t kDigits = 255;

// Each pass shifts its digits, so that no two passes pack the same values.
uint32_t digit_value(uint64_t number, uint64_t unit, uint32_t pass) {
  return (number / unit + pass) % kDigits + 1;
}

// The nearest float with ten bits of fraction, which is how weights are packed for TF32.
Recipe as_tf32(const Recipe& x) {
  const Recipe bits = map(Fn::kBitcast, DType::kI32, {x});
  const Recipe rounded =
      map(Fn::kAnd, DType::kI32, {bits + number_like(bits, 0x1000), number_like(bits, -0x2000)});
  return map(Fn::kSelect, DType::kF32,
             {map(Fn::kIsNan, DType::kBool, {x}), x, map(Fn::kBitcast, DType::kF32, {rounded})});
}

std::vector<Kernel::Buffer*> packed_buffers(std::vector<ChosenKernel>& kernels) {
  std::vector<Kernel::Buffer*> buffers;
  for (ChosenKernel& chosen : kernels) {
    for (Kernel::Buffer& buffer : chosen.kernel.buffers) {
      if (std::holds_alternative<Tensor>(buffer)) buffers.push_back(&buffer);
    }
  }
  return buffers;
}

class PackingProbe {
 public:
  PackingProbe(const Region& region, std::vector<Kernel::Buffer*> buffers)
      : region_(region),
        buffers_(std::move(buffers)),
        places_(buffers_.size()),
        has_changed_(buffers_.size()) {
    for (int i = 0; i < count_of(region.operands); ++i) {
      const Weight* constant = region.operands[i].constant.get();
      if (constant == nullptr || constant->blocks() || !is_float(constant->element_dtype())) continue;
      probed_.push_back(i);
      element_count_ += constant->size();
    }
  }

  // Whether it found all recipes. Only then has it changed the buffers.
  bool run(const KernelBuilder& build) {
    if (element_count_ >= INT32_MAX) return false;
    uint64_t unit = 1;
    for (uint32_t pass = 0; pass < 2 || unit < element_count_; ++pass, unit *= kDigits) {
      std::vector<ChosenKernel> kernels = build(with_digits(unit, pass));
      const std::vector<Kernel::Buffer*> packed = packed_buffers(kernels);
      if (packed.size() != buffers_.size()) return false;
      for (size_t i = 0; i < packed.size(); ++i) {
        if (first_like(i) == i && !add_digits(i, std::get<Tensor>(*packed[i]), unit, pass)) return false;
      }
    }
    std::vector<std::optional<Weight>> weights(buffers_.size());
    for (size_t i = 0; i < buffers_.size(); ++i) {
      weights[i] = has_changed_[i] ? weight_for(i) : weights[first_like(i)];
      if (has_changed_[i] && !weights[i]) return false;
    }
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (weights[i]) *buffers_[i] = *std::move(weights[i]);
    }
    return true;
  }

 private:
  const Tensor& actual(size_t buffer) const { return std::get<Tensor>(*buffers_[buffer]); }

  // A region's kernels share their packed weights.
  size_t first_like(size_t buffer) const {
    size_t first = 0;
    while (actual(first).data() != actual(buffer).data()) ++first;
    return first;
  }

  Region with_digits(uint64_t unit, uint32_t pass) const {
    Region probe = region_;
    probe.packed = std::make_shared<PackedForms>();
    uint64_t number = 0;
    for (const int index : probed_) {
      std::shared_ptr<const Weight>& constant = probe.operands[index].constant;
      Tensor digits(DType::kU8, constant->shape());
      for (uint8_t& digit : digits.values<uint8_t>()) digit = digit_value(number++, unit, pass);
      constant = std::make_shared<const Weight>(converted(digits, constant->element_dtype()));
    }
    return probe;
  }

  bool add_digits(size_t buffer, const Tensor& packed, uint64_t unit, uint32_t pass) {
    if (packed.shape() != actual(buffer).shape()) return false;
    has_changed_[buffer] = has_changed_[buffer] || !identical(packed, actual(buffer));
    if (!is_float(packed.dtype())) return !has_changed_[buffer];
    const Tensor digits = converted(packed, DType::kU8);
    std::vector<uint32_t>& places = places_[buffer];
    places.resize(digits.size());
    for (size_t i = 0; i < places.size(); ++i) {
      const uint32_t value = digits.values<uint8_t>()[i];
      if (value != 0) places[i] += (value - 1 + kDigits - pass) % kDigits * unit + (pass == 0 ? 1 : 0);
    }
    return true;
  }

  std::optional<Weight> weight_for(size_t buffer) const {
    const Tensor& packed = actual(buffer);
    if (std::ranges::any_of(places_[buffer], [&](uint32_t place) { return place > element_count_; }))
      return std::nullopt;
    const bool may_round = region_.precision == Precision::kTf32 && packed.dtype() == DType::kF32;
    for (const bool rounds : {true, false}) {
      if (rounds && !may_round) continue;
      std::vector<Recipe> parts;
      for (const int index : probed_) {
        const Recipe part = cast(region_.operands[index].constant->recipe(), packed.dtype());
        parts.push_back(rounds ? as_tf32(part) : part);
      }
      Weight weight(rearrange(parts, places_[buffer], packed.shape()), region_.weights_name);
      if (identical(weight.current_elements(), packed)) return weight;
    }
    return std::nullopt;
  }

  const Region& region_;
  std::vector<int> probed_;
  uint64_t element_count_ = 0;
  std::vector<Kernel::Buffer*> buffers_;
  // For each of those.
  std::vector<std::vector<uint32_t>> places_;
  std::vector<bool> has_changed_;
};

}  // namespace

std::vector<ChosenKernel> build_with_recipes(const Region& region, const KernelBuilder& build) {
  std::vector<ChosenKernel> kernels = build(region);
  const auto is_refittable = [](const Operand& operand) {
    return operand.constant && operand.constant->is_refittable();
  };
  std::vector<Kernel::Buffer*> buffers = packed_buffers(kernels);
  if (buffers.empty() || std::ranges::none_of(region.operands, is_refittable) ||
      PackingProbe(region, std::move(buffers)).run(build))
    return kernels;
  for (const Operand& operand : region.operands) {
    if (is_refittable(operand)) operand.constant->recipe().fix();
  }
  return kernels;
}

}  // namespace castiron
