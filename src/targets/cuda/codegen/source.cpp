#include "targets/cuda/codegen/source.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "targets/cuda/codegen/index_bounds.h"

namespace castiron::cuda {
namespace {

// The spare threads of a last block, and the last step of an unrolled loop, count a little beyond the end.
constexpr int64_t kOvershoot = 1 << 16;
constexpr int64_t kLargestIndex = std::numeric_limits<int32_t>::max() - kOvershoot;

bool is_bounded(const Dim& size) {
  return std::ranges::all_of(size.symbols(),
                             [](const Dim& symbol) { return symbol.range().max < kUnbounded; });
}

}  // namespace

std::string_view type_name(DType dtype) {
  static constexpr std::array<std::string_view, kDTypeCount + 1> kNames = {
      "bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "bf16", "f32", "f64", "f8"};
  return kNames.at(static_cast<size_t>(dtype));
}

std::string literal_text(const Tensor& value) {
  const Tensor wide = converted(value, register_type(value.dtype()));
  if (wide.dtype() == DType::kF32) return fmt::format("__uint_as_float({:#x}U)", wide.values<uint32_t>()[0]);
  if (wide.dtype() == DType::kF64)
    return fmt::format("__longlong_as_double({:#x}ULL)", wide.values<uint64_t>()[0]);
  return fmt::format("{}({:#x}ULL)", type_name(wide.dtype()), static_cast<uint64_t>(to_ints(wide)[0]));
}

// Indices have 32 bits unless a size is known to need more. An unbounded size is checked for each run.
KernelSource::KernelSource(const Region& region, const TargetOptions& target, bool shares_sizes)
    : region_(region), target_(target), shares_sizes_(shares_sizes) {
  const std::vector<Dim> bounds = index_bounds(region);
  wide_ = std::ranges::any_of(bounds, [](const Dim& bound) {
    return (is_bounded(bound) ? bound.range().max : bound.opt()) > kLargestIndex;
  });
  Dim largest = 0;
  for (const Dim& bound : bounds) {
    if (bound.range().max > kLargestIndex) largest = max(largest, bound);
  }
  if (!wide_ && !(largest == 0)) add_parameter("i32", Int32{largest + kOvershoot});
}

std::string KernelSource::add_parameter(std::string type, Argument argument) {
  return parameters_
      .emplace_back(Parameter{std::move(type), fmt::format("p{}", parameters_.size()), std::move(argument)})
      .name;
}

int KernelSource::add_buffer(Kernel::Buffer buffer) {
  buffers_.push_back(std::move(buffer));
  return count_of(buffers_) - 1;
}

int KernelSource::buffer_of(int operand) {
  const auto found = std::ranges::find_if(buffers_, [&](const Kernel::Buffer& buffer) {
    return std::holds_alternative<int>(buffer) && std::get<int>(buffer) == operand;
  });
  return found != buffers_.end() ? static_cast<int>(found - buffers_.begin()) : add_buffer(operand);
}

std::string KernelSource::operand(int index) {
  std::string& name = operands_[index];
  const Operand& spec = region_.operands[index];
  if (name.empty())
    name = add_parameter(fmt::format("{}{}*", spec.written ? "" : "const ", type_name(spec.dtype)),
                         Pointer{buffer_of(index)});
  return name;
}

std::string KernelSource::constant(const Tensor& tensor) {
  return add_parameter(fmt::format("const {}*", type_name(tensor.dtype())), Pointer{add_buffer(tensor)});
}

std::string KernelSource::scratch(const Dim& count, std::optional<DType> dtype) {
  const auto bytes = static_cast<int64_t>(size_of(dtype.value_or(wide_ ? DType::kI64 : DType::kI32)));
  return add_parameter(fmt::format("{}*", dtype ? type_name(*dtype) : "Index"),
                       Pointer{add_buffer(Kernel::Scratch{count * bytes})});
}

std::string KernelSource::tensor_map(int operand, TensorMap map) {
  map.buffer = buffer_of(operand);
  return add_parameter("const __grid_constant__ TensorMap", std::move(map));
}

std::pair<std::string, std::string> KernelSource::error_report(int message) {
  if (error_slot_.empty()) {
    error_slot_ = add_parameter("int*", ErrorSlot{});
    error_code_ = add_parameter("int", ErrorCode{});
  }
  return {error_slot_, fmt::format("{} + {}", error_code_, message)};
}

std::string KernelSource::number(const Dim& dim, bool wide) {
  if (dim.is_constant() && (!shares_sizes_ || dim == 0)) {
    return fmt::format("{}({}LL)", wide ? "i64" : "Index",
                       std::max(dim.value(), -std::numeric_limits<int64_t>::max()));
  }
  std::string& name = numbers_[{dim.hash(), wide}];
  if (name.empty() || dim.is_constant())
    name = wide || wide_ ? add_parameter("i64", Int64{dim}) : add_parameter("i32", Int32{dim});
  return name;
}

std::string KernelSource::size(const Dim& dim) { return number(dim, false); }

std::string KernelSource::sizes(const Shape& dims) {
  return join(dims, ", ", [&](const Dim& dim) { return size(dim); });
}

void KernelSource::bind(const Dim& variable, std::string name, std::string scaled, int factor) {
  if (!variable.is_constant())
    variables_[variable.symbol()->id] = {std::move(name), std::move(scaled), factor};
}

std::string KernelSource::atom_text(const Atom& atom, bool wide) {
  if (atom.kind == Atom::Kind::kSymbol)
    return fmt::format("{}({})", wide ? "i64" : "Index", variables_.at(atom.symbol.id).name);
  // A divisor that the compiler knows becomes a multiplication, so it is never shared.
  const auto operand_text = [&](const Dim& dim) {
    return dim.is_constant() ? fmt::format("{}({}LL)", wide ? "i64" : "Index", dim.value())
                             : formula(dim, wide);
  };
  const bool plain = std::ranges::all_of(atom.operands, [](const Dim& dim) { return dim.range().min >= 0; });
  ensure(atom.kind != Atom::Kind::kBroadcast, "an index is broadcast");
  const std::string_view function = atom.kind == Atom::Kind::kFloorDiv ? (plain ? "plain_div" : "floor_div")
                                    : atom.kind == Atom::Kind::kMod    ? (plain ? "plain_mod" : "floor_mod")
                                    : atom.kind == Atom::Kind::kMin    ? "lesser"
                                                                       : "greater";
  std::string text = operand_text(atom.operands[0]);
  for (size_t i = 1; i < atom.operands.size(); ++i)
    text = fmt::format("{}({}, {})", function, text, operand_text(atom.operands[i]));
  return text;
}

// Terms are gathered by their loop variables, and the host evaluates what multiplies each.
std::string KernelSource::formula(const Dim& dim, bool wide) {
  std::vector<std::pair<Dim, Dim>> groups;
  Dim rest = dim.constant_term();
  for (const Term& term : dim.terms()) {
    Term varying;
    Term fixed{term.coefficient, {}};
    for (const auto& atom : term.factors) (Dim(atom).has_index() ? varying : fixed).factors.push_back(atom);
    const Dim key(0, {varying});
    auto group = std::ranges::find(groups, key, &std::pair<Dim, Dim>::first);
    if (!varying.factors.empty() && group == groups.end()) group = groups.insert(group, {key, 0});
    Dim& sum = varying.factors.empty() ? rest : group->second;
    sum = sum + Dim(0, {fixed});
  }
  std::vector<std::string> terms;
  for (const auto& [varying, multiplier] : groups) {
    const Variable* variable = varying.symbol() != nullptr ? &variables_.at(varying.symbol()->id) : nullptr;
    const bool scaled = variable != nullptr && !variable->scaled.empty() && !wide &&
                        surely_multiple(multiplier, variable->factor);
    const Dim factor = scaled ? floor_div(multiplier, variable->factor) : multiplier;
    const std::string text = scaled ? variable->scaled
                                    : join(varying.terms()[0].factors, " * ",
                                           [&](const auto& atom) { return atom_text(*atom, wide); });
    terms.push_back(factor == 1 ? text : text + " * " + number(factor, wide));
  }
  if (terms.empty() || !(rest == 0)) terms.push_back(number(rest, wide));
  return "(" + join(terms, " + ") + ")";
}

Kernel KernelSource::finish_all(const std::vector<KernelText>& texts) {
  std::vector<Launch> launches;
  if (first_) launches.push_back(*first_);
  for (const KernelText& text : texts) launches.push_back(launch_of(text));
  if (first_) launches[1].dependent = false;
  return {buffers_, std::make_shared<Launches>(std::move(launches))};
}

Launch KernelSource::launch_of(const KernelText& text) const {
  Launch launch;
  launch.arguments = {Overlap{}, Direction{}};
  launch.dependent = target_.dependent_launch && target_.generation().has_dependent_launch;
  std::string fields;
  std::vector<std::string> field_names;
  for (const Parameter& parameter : parameters_) {
    launch.arguments.push_back(parameter.argument);
    if (std::holds_alternative<TensorMap>(parameter.argument)) continue;
    fields += fmt::format(" {} {};", parameter.type, parameter.name);
    field_names.push_back(parameter.name);
  }
  launch.source = fmt::format(
      R"(using Index = {index};
constexpr bool kDependentLaunch = {dependent};
#define PARAMETER_PREFIX "{entry}_param_"
{includes}
struct Parameters {{{fields} }};
#define PARAMETERS Parameters{{{field_names}}}
{definitions}
extern "C" __global__ void __launch_bounds__({threads}, {blocks_per_sm}) {cluster}{entry}(Overlap, u32{parameters}) {{
{body}pdl_finish();
}}
)",
      fmt::arg("index", wide_ ? "long long" : "int"), fmt::arg("dependent", launch.dependent),
      fmt::arg("includes",
               join(text.headers, "", [](const std::string& name) { return "#include \"" + name + "\"\n"; })),
      fmt::arg("fields", fields), fmt::arg("field_names", join(field_names, ", ")),
      fmt::arg("definitions", text.definitions), fmt::arg("threads", text.threads),
      fmt::arg("blocks_per_sm", text.blocks_per_sm),
      fmt::arg("cluster", text.cluster > 1 ? fmt::format("__cluster_dims__({}, 1, 1) ", text.cluster) : ""),
      fmt::arg("entry", text.entry),
      fmt::arg("parameters",
               join(parameters_, "",
                    [](const Parameter& parameter) { return ", " + parameter.type + " " + parameter.name; })),
      fmt::arg("body", text.body));
  launch.entry = text.entry;
  launch.grid[0] = text.blocks;
  launch.threads = text.threads;
  launch.shared_bytes = text.shared_bytes;
  return launch;
}

}  // namespace castiron::cuda
