#include "frontends/tvm/operators.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace castiron::tvm {

Val Call::operator[](size_t index) const {
  if (index >= operands.size()) fail_invalid("it has {} inputs, but needs more", operands.size());
  return operands[index];
}

int Call::axis(const std::string& name, std::optional<int64_t> fallback) const {
  return normalize_axis(attributes.integer(name, fallback), (*this)[0].rank());
}

const Operator* find_operator(std::string_view name) {
  static const std::vector<Operators> kFamilies = {arithmetic_operators(), image_operators(),
                                                   shape_operators()};
  for (const Operators& family : kFamilies) {
    const auto found = std::ranges::find(family, name, &Operator::name);
    if (found != family.end()) return &*found;
  }
  return nullptr;
}

std::span<const HarmlessAttributes> harmless_attributes() {
  static constexpr auto kHarmless = std::to_array<HarmlessAttributes>({
      // The graph's settings, and hints.
      {"*", "tensorrt_version use_implicit_batch max_workspace_size use_fp16 use_uint8"},
      {"strided_slice", "assume_inbound"},
      // The stated types and shapes of the results, which are checked, and of the operands say the same.
      {"*", "shape dtype num_inputs num_outputs out_dtype"},
      {"nn.conv*", "channels kernel_size"},
      {"nn.dense", "units"},
      {"split", "mode"},
      // Only for training, which is refused.
      {"nn.batch_norm", "momentum"},
      // Read wherever they have an effect.
      {"image.resize2d", "rounding_method cubic_exclude roi extrapolation_value"},
      {"max mean min prod sum", "exclude"},
      {"nn.max_pool*", "count_include_pad"},
      {"reshape", "allowzero"},
  });
  return kHarmless;
}

Val change_layout(Val x, std::string_view from, std::string_view to) {
  if (!std::ranges::is_permutation(from, to))
    fail_unsupported("the layout '{}' is not a reordering of '{}'", from, to);
  if (std::ssize(from) != x.rank())
    fail_invalid("the layout '{}' does not fit the shape {}", from, to_string(x.shape()));
  std::vector<int> permutation;
  for (const char letter : to) permutation.push_back(static_cast<int>(from.find(letter)));
  return transpose(x, std::move(permutation));
}

}  // namespace castiron::tvm
