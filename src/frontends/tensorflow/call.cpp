#include "frontends/tensorflow/call.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/text.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/tensorflow/operators.h"
#include "frontends/tensorflow/scope.h"

namespace castiron::tensorflow {

Val Item::value() const {
  if (fault != nullptr) throw Error(*fault);
  if (list) fail_unsupported("it is given a list of tensors where one tensor is needed");
  if (table != nullptr) fail_unsupported("it is given a lookup table where a tensor is needed");
  if (is_complex) fail_unsupported("it is given complex numbers where real ones are needed");
  return tensor;
}

Item Item::captured_by(Nested* nested) const {
  Item inside = *this;
  if (nested != nullptr && tensor) inside.tensor = nested->capture(tensor);
  return inside;
}

Items all_captured(Items items, Nested* nested) {
  for (Item& item : items) item = item.captured_by(nested);
  return items;
}

Builder& Call::builder() const { return scope_.builder(); }

const std::string& Call::op() const { return step_.node->op(); }

Call Call::with_inputs(Items inputs) const {
  Call other = *this;
  other.inputs_ = std::move(inputs);
  return other;
}

std::optional<Call> Call::producer(int input) const { return scope_.call_of(step_.inputs.at(input)); }

void Call::check(Val condition, const std::string& message) const { scope_.check(step_, condition, message); }

RandomSite Call::random_site() const { return scope_.random_site(); }

void Call::check_all_read() const {
  for (const pb::Node::Attribute& attribute : step_.node->attr())
    read_->check_attribute(op(), attribute.key(), harmless_attributes());
  for (int input = 0; input < input_count(); ++input) read_->check_input(input, step_.node->input(input));
}

const Item& Call::item(int input) const {
  if (input < -input_count() || input >= input_count())
    fail_invalid("it has too few inputs: {}", input_count());
  const int position = input < 0 ? input + input_count() : input;
  read_->add_input(position);
  return inputs_[position];
}

Items Call::items(int first) const {
  read_->add_input(input_count() - 1);
  return {inputs_.begin() + std::min(first, input_count()), inputs_.end()};
}

Val Call::tensor(int input, int rank) const {
  const Val value = (*this)[input];
  if (value.rank() != rank)
    fail_invalid("input {} has shape {} where {} axes are needed", input, to_string(value.shape()), rank);
  return value;
}

std::vector<Val> Call::tensors(int first, int end) const {
  std::vector<Val> values{(*this)[first]};
  for (int input = first + 1; input < end; ++input) values.push_back((*this)[input]);
  return values;
}

Shape Call::dims(int input, std::string what, int64_t least) const {
  Shape values = builder().read_dims((*this)[input], {.name = what, .min = least});
  if (least == -kUnbounded) return values;
  for (const Dim& value : values)
    builder().require(is_less(least - 1, value), fmt::format("{} cannot be {{}}", what), {value});
  return values;
}

Dim Call::dim(int input, std::string what, int64_t least) const {
  const Shape values = dims(input, what, least);
  if (values.size() != 1) fail_invalid("{} must be one number, not {}", what, values.size());
  return values[0];
}

std::vector<int64_t> Call::fixed(int input) const {
  const Val value = (*this)[input];
  if (product(value.shape()) == 0) return {};
  const std::optional<Shape> known = builder().known_dims(value);
  if (auto numbers = known ? static_shape(*known) : std::nullopt) return *std::move(numbers);
  fail_unsupported("'{}' must be integers that are known at build time; fix it with --constant",
                   step_.node->input(input < 0 ? input + input_count() : input));
}

int Call::axis(int input, int rank) const {
  const std::vector<int64_t> values = fixed(input);
  if (values.size() != 1) fail_invalid("it needs one axis, not {}", values.size());
  return normalize_axis(values[0], rank);
}

const pb::Value* Call::find(std::string_view name) const {
  const pb::Value* value = find_attribute(*step_.node, name);
  if (value != nullptr && !value->placeholder().empty())
    fail_unsupported("its attribute '{}' is a parameter of a generic function", name);
  return value;
}

const pb::Value& Call::require(std::string_view name) const {
  const pb::Value* value = find(name);
  if (value == nullptr) fail_invalid("the attribute '{}' is missing", name);
  read_->add_attribute(name);
  return *value;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : require(name).i();
}

bool Call::flag(std::string_view name, bool fallback) const {
  return has(name) ? require(name).b() : fallback;
}

double Call::real(std::string_view name, double fallback) const {
  return has(name) ? require(name).f() : fallback;
}

std::string Call::text(std::string_view name) const { return has(name) ? require(name).s() : ""; }

int Call::choice(std::string_view name, std::initializer_list<std::string_view> options) const {
  if (!has(name)) return 0;
  const auto* found = std::ranges::find(options, require(name).s());
  if (found == options.end())
    fail_unsupported("its {} is '{}', not one of {}", name, text(name), join(options, ", ", std::identity()));
  return static_cast<int>(found - options.begin());
}

std::vector<int64_t> Call::integers(std::string_view name) const {
  if (!has(name)) return {};
  return {require(name).list().i().begin(), require(name).list().i().end()};
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) const {
  return fallback && !has(name) ? *fallback : dtype_of(require(name).type());
}

std::optional<DType> Call::part_dtype(std::string_view name) const {
  return find_part_dtype(require(name).type());
}

std::optional<std::vector<int64_t>> Call::shape(std::string_view name) const {
  if (!has(name) || require(name).shape().unknown_rank()) return std::nullopt;
  return extents_of(require(name).shape());
}

Item Call::constant(std::string_view name) const {
  const pb::Tensor& message = require(name).tensor();
  if (find_dtype(message.dtype())) {
    const Val value = add_constant(builder(), message, scope_.model().owner());
    const ImportOptions& options = scope_.model().options();
    if (!options.on_weight || !is_float(value.dtype()) || value.rank() == 0 || !builder().can_fold(value))
      return value;
    return builder().constant(options.named(Weight(builder().compute(value)), step_.node->name()));
  }
  if (find_part_dtype(message.dtype())) {
    Item parts = add_complex_constant(builder(), message);
    parts.is_complex = true;
    return parts;
  }
  return Item::unusable(fmt::format(
      fmt::runtime(
          spelled("'{}' is of type {}, which is not supported; cut it off with --input or --output")),
      step_.node->name(), pb::Type_Name(message.dtype())));
}

Item Call::variable() const {
  const std::string& name = step_.node->name();
  // Functions take every variable of the model, also those that they never read.
  try {
    Model& model = scope_.model();
    const auto assumed = model.assumed_values().find(name);
    const bool is_assumed = assumed != model.assumed_values().end();
    const Tensor value = is_assumed && assumed->second ? *assumed->second : model.variable(*step_.node);
    Item saved = model.states().contains(name) ? model.states().at(name)
                 : is_assumed && !assumed->second
                     ? builder().input(name, {value.dtype(), to_shape(value.shape())})
                     : builder().constant(is_assumed ? Weight(value)
                                                     : model.options().named(Weight(value), name, true));
    saved.variable = name;
    return saved;
  } catch (const Error& error) {
    return Item(Error(error.kind(), fmt::format("variable '{}': {}", name, error.what())));
  }
}

Item Call::table() const {
  const std::string& name = step_.node->name();
  // As with variables, a table that cannot be had matters only if something reads it.
  try {
    for (const std::string_view type : {"key_dtype", "value_dtype"}) dtype(type);
    Item entries(scope_.model().table(*step_.node));
    entries.variable = name;
    return entries;
  } catch (const Error& error) {
    return Item(Error(error.kind(), fmt::format("table '{}': {}", name, error.what())));
  }
}

std::vector<std::string> Call::functions(std::string_view name) const {
  const pb::Value& value = require(name);
  std::vector<std::string> names;
  for (const pb::Value::Callee& each : value.list().func()) names.push_back(each.name());
  if (names.empty()) names.push_back(value.func().name());
  return names;
}

Items Call::invoke(const std::string& function, Nested* nested, Items arguments) const {
  return scope_.invoke(step_, function, nested, std::move(arguments));
}

std::vector<bool> Call::passes_through(const std::string& function) const {
  const Body& body = scope_.function_body(function);
  std::vector<bool> same;
  for (const Port result : body.results()) {
    const int place = count_of(same);
    // A variable that is assigned is carried, unless its value is unknown anyway.
    const bool is_assigned = contains(step_.assigned_arguments, place) && item(place).fault == nullptr;
    same.push_back(!is_assigned && body.origin(result) == Port{Port::kGiven, place});
  }
  return same;
}

}  // namespace castiron::tensorflow
