#include "frontends/tensorflow/writes.h"

#include <algorithm>
#include <cmath>

#include "base/tensor_ops.h"
#include "frontends/tensorflow/scope.h"

namespace castiron::tensorflow {
namespace {

using Values = std::map<std::string, std::optional<Tensor>>;

bool is_same_up_to_rounding(const Tensor& a, const Tensor& b) {
  constexpr double kRounding = 1e-6;
  if (!is_float(a.dtype()) || a.shape() != b.shape()) return identical(a, b);
  const std::vector<double> first = to_doubles(a);
  double largest = 0;
  for (const double value : first) largest = std::max(largest, std::abs(value));
  return std::ranges::equal(first, to_doubles(b),
                            [&](double x, double y) { return std::abs(x - y) <= kRounding * largest; });
}

}  // namespace

void find_settled_variables(Model& model, const Body& body, const std::function<Items(Builder&)>& add_given) {
  std::map<std::string, int> candidates = body.last_writes();
  if (!candidates.empty()) {
    Builder builder;
    Scope(model, body, builder, add_given(builder)).note_updates();
  }
  // What one call leaves in the candidates, where that is a constant. The other updated variables are
  // unknown.
  const auto after_a_call = [&](Values before) {
    for (const auto& [variable, update] : model.updates()) {
      if (!candidates.contains(variable)) before[variable] = std::nullopt;
    }
    model.assumed_values() = std::move(before);
    Builder builder;
    Scope scope(model, body, builder, add_given(builder));
    Values after;
    for (const auto& [variable, write] : candidates) {
      const Item written = scope.find({write, 0});
      after[variable] =
          written.tensor && !written.is_complex ? builder.constant_of(written.tensor) : std::nullopt;
    }
    model.assumed_values().clear();
    return after;
  };
  for (size_t removed = 1; removed > 0 && !candidates.empty();) {
    const Values first = after_a_call({});
    const Values second = after_a_call(first);
    removed = std::erase_if(candidates, [&](const auto& entry) {
      const std::optional<Tensor>& once = first.at(entry.first);
      const std::optional<Tensor>& twice = second.at(entry.first);
      return !once || !twice || !is_same_up_to_rounding(*once, *twice);
    });
  }
  for (const auto& [variable, write] : candidates) model.settled().insert(variable);
}

}  // namespace castiron::tensorflow
