#include "frontends/pytorch/call.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "frontends/pytorch/scope.h"

namespace castiron::pytorch {
namespace {

// They concern placement, gradients or speed, or the stated result has their effect.
constexpr std::array<std::string_view, 27> kHarmless = {"allow_tf32",
                                                        "assume_unique",
                                                        "benchmark",
                                                        "compute_mode",
                                                        "copy",
                                                        "cudnn_enable",
                                                        "cudnn_enabled",
                                                        "deterministic",
                                                        "device",
                                                        "dtype",
                                                        "half_to_float",
                                                        "implicit",
                                                        "layout",
                                                        "memory_format",
                                                        "momentum",
                                                        "non_blocking",
                                                        "out",
                                                        "out_dtype",
                                                        "out_int32",
                                                        "padding_idx",
                                                        "path",
                                                        "pin_memory",
                                                        "scale_grad_by_freq",
                                                        "sorted",
                                                        "sparse",
                                                        "sparse_grad",
                                                        "stable"};

int64_t fixed_integer(const Dim& dim, std::string_view name) {
  if (!dim.is_constant())
    fail_unsupported("its '{}' is {}, but must be fixed; fix the shapes with --shape", name, dim.to_string());
  if (dim.value() > INT32_MAX || dim.value() < -INT32_MAX)
    fail_invalid("its '{}' cannot be {}", name, dim.value());
  return dim.value();
}

}  // namespace

Call::Call(Scope& scope, const FxNode& node, std::vector<Item> arguments)
    : scope_(&scope),
      node_(&node),
      arguments_(std::move(arguments)),
      results_(names_in(node.outputs)),
      is_read_(arguments_.size()) {}

Builder& Call::builder() const { return scope_->builder(); }
RandomSite Call::random_site() const { return scope_->random_site(); }

const StatedTensor& Call::stated(size_t result) const {
  if (result >= results_.size()) fail_invalid("it has only {} results", results_.size());
  return scope_->stated(results_[result]);
}

DType Call::result_dtype() const { return scope_->held_dtype(stated()); }

DType Call::dtype() const {
  return is_float(result_dtype()) ? register_type(result_dtype()) : result_dtype();
}

const std::vector<Item>& Call::arguments() const {
  is_read_.assign(is_read_.size(), true);
  return arguments_;
}

const Item& Call::first() const {
  if (arguments_.empty()) fail_invalid("it has no arguments");
  is_read_[0] = true;
  return arguments_[0];
}

const Item& Call::item(std::string_view name) const {
  static const Item kNone;
  const auto found = std::ranges::find(node_->keywords, name);
  if (found == node_->keywords.end()) return kNone;
  is_read_[found - node_->keywords.begin()] = true;
  return arguments_[found - node_->keywords.begin()];
}

const Item& Call::required(std::string_view name) const {
  if (!has(name)) fail_unsupported("it has no argument '{}', and no other form of it is supported", name);
  return item(name);
}

Val Call::value(std::string_view name, double otherwise) const {
  return has(name) ? value(name) : builder().scalar(otherwise, dtype());
}

std::vector<Val> Call::values(std::string_view name) const {
  std::vector<Val> all;
  for (const Item& each : required(name).items) all.push_back(each.tensor(builder(), dtype()));
  if (all.empty()) fail_invalid("its '{}' holds no tensors", name);
  return all;
}

Dim Call::dim(std::string_view name, std::optional<Dim> otherwise) const {
  return otherwise && !has(name) ? *otherwise : required(name).dim();
}

Shape Call::dims(std::string_view name) const {
  if (has(name) && item(name).kind != Item::Kind::kList) return {dim(name)};
  Shape all;
  for (const Item& each : item(name).items) all.push_back(each.dim());
  return all;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  return fixed_integer(dim(name, otherwise), name);
}

std::vector<int64_t> Call::integers(std::string_view name) const {
  std::vector<int64_t> all;
  for (const Dim& each : dims(name)) all.push_back(fixed_integer(each, name));
  return all;
}

std::vector<int64_t> Call::integers(std::string_view name, int count, int64_t otherwise) const {
  std::vector<int64_t> all = integers(name);
  if (all.size() <= 1) all = std::vector(count, all.empty() ? otherwise : all[0]);
  if (count_of(all) != count) fail_invalid("its '{}' has {} values for {} axes", name, all.size(), count);
  return all;
}

double Call::real(std::string_view name, std::optional<double> otherwise) const {
  if (otherwise && !has(name)) return *otherwise;
  const Item& given = required(name);
  if (given.kind == Item::Kind::kReal && !given.computed) return given.real;
  const std::optional<Tensor> known = builder().constant_of(reshape(given.tensor(builder()), {}));
  if (!known) fail_unsupported("its '{}' is known only at run time; fix the shapes with --shape", name);
  return to_doubles(*known)[0];
}

int Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return 0;
  const auto* found = std::ranges::find(choices, item(name).text);
  if (found == choices.end()) fail_unsupported("the {} '{}' is not supported", name, item(name).text);
  return static_cast<int>(found - choices.begin());
}

int Call::axis(std::string_view name, std::optional<int64_t> otherwise) const {
  return normalize_axis(integer(name, otherwise), self().rank());
}

std::vector<int> Call::axes(std::string_view name) const {
  const std::vector<int64_t> given = integers(name);
  const int rank = self().rank();
  return given.empty() || rank == 0 ? axis_range(0, rank) : normalize_axes(given, rank);
}

Call Call::with_first(Item replacement) const {
  Call other = *this;
  other.arguments_.at(0) = std::move(replacement);
  return other;
}

void Call::check_all_read() const {
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (!is_read_[i] && arguments_[i].kind != Item::Kind::kNone && !contains(kHarmless, node_->keywords[i]))
      fail_unsupported("its argument '{}' is not supported", node_->keywords[i]);
  }
}

}  // namespace castiron::pytorch
