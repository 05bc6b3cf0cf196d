#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/pytorch/operators.h"

namespace castiron::pytorch {
namespace {

Val by_channel(Val vector, Val x) { return along(vector, 1, x.rank()); }

Val with_channel_affine(const Call& call, Val y) {
  if (call.has("weight")) y = y * by_channel(call.value("weight"), y);
  return call.has("bias") ? y + by_channel(call.value("bias"), y) : y;
}

// With `measures`, the statistics are those of the input over `axes`.
Val normalize_channels(const Call& call, bool measures, const std::vector<int>& axes) {
  const Val x = call.x();
  const double epsilon = call.real("eps");
  if (measures && (call.has("running_mean") || call.has("running_var")))
    fail_unsupported("it is in training mode; call eval() on the module");
  if (measures) return with_channel_affine(call, normalize(x, {axes, epsilon}));
  const Val factor = call.value("weight", 1) * map(Fn::kRsqrt, call.value("running_var") + epsilon);
  const Val y = (x - by_channel(call.value("running_mean"), x)) * by_channel(factor, x);
  return call.has("bias") ? y + by_channel(call.value("bias"), x) : y;
}

// Here and below, the further results serve only gradients, and are not computed.
std::vector<Item> batch_norm(const Call& call) {
  std::vector<int> axes = axis_range(1, call.x().rank());
  if (axes.empty()) fail_invalid("its input has no channels");
  axes[0] = 0;
  return {normalize_channels(call, call.flag("training"), axes), {}, {}};
}

std::vector<Item> group_norm(const Call& call) {
  for (const std::string_view implied : {"N", "C", "HxW"}) call.item(implied);
  const Val x = call.x();
  const Dim groups = call.dim(call.has("group") ? "group" : "num_groups");
  const Val grouped = split_axis(x, 1, {groups, floor_div(x.dim(1), groups)});
  const Val y = normalize(grouped, {axis_range(2, grouped.rank()), call.real("eps", 1e-5)});
  return {with_channel_affine(call, reshape(y, x.shape())), {}, {}};
}

std::vector<Item> normalize_rows(const Call& call, double epsilon, bool centered) {
  const Val x = call.x();
  const int first = normalize_axis(-count_of(call.dims("normalized_shape")), x.rank());
  Val y = normalize(x, {axis_range(first, x.rank()), call.real("eps", epsilon), centered});
  if (call.has("weight")) y = y * call.value("weight");
  return {call.has("bias") ? y + call.value("bias") : y, {}, {}};
}

std::vector<Item> rms_norm(const Call& call) {
  return normalize_rows(call, call.dtype() == DType::kF64 ? 0x1p-52 : 0x1p-23, false);
}

std::vector<Item> weight_norm(const Call& call) {
  const Val v = call.x();
  std::vector<int> axes = axis_range(0, v.rank());
  if (call.integer("dim", 0) != -1) std::erase(axes, call.axis("dim", 0));
  return {v * (call.value("g") / lp_norm(v, axes, 2)), {}};
}

}  // namespace

Operators normalization_operators() {
  return {
      {"_weight_norm _weight_norm_interface", weight_norm},
      {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training",
       batch_norm, Operator::Kind::kPlain, "In training mode, only without running statistics."},
      {"group_norm native_group_norm", group_norm},
      {"instance_norm",
       [](const Call& c) {
         return normalize_channels(c, c.flag("use_input_stats"), axis_range(2, c.x().rank()));
       }},
      {"layer_norm native_layer_norm", [](const Call& c) { return normalize_rows(c, 1e-5, true); }},
      {"rms_norm _fused_rms_norm", rms_norm},
  };
}

}  // namespace castiron::pytorch
