#include "frontends/network/recording.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/in_node.h"

namespace castiron {

size_t Recording::add_input(DeclaredInput input) {
  if (input.name.empty() || std::ranges::count(inputs_, input.name, &DeclaredInput::name) > 0)
    fail_invalid("the input name '{}' is empty or taken; give each input its own", input.name);
  Shape shape;
  for (const DeclaredAxis& axis : input.axes.value()) {
    if (axis.extent >= 0) {
      shape.emplace_back(axis.extent);
    } else if (named_axes_.contains(axis.name)) {
      const auto [value, place] = named_axes_.at(axis.name);
      shape.push_back(value == values_.size() ? Dim(shape[place]) : values_[value].dim(place));
    } else {
      if (!axis.name.empty()) named_axes_[axis.name] = {values_.size(), count_of(shape)};
      shape.push_back(builder_.symbols().add({.name = axis.name.empty() ? "?" : axis.name}));
    }
  }
  values_.push_back(builder_.input(input.name, {input.dtype, std::move(shape)}));
  steps_.emplace_back(
      [number = inputs_.size()](Builder&, const std::vector<Val>& inputs, std::vector<Val>& values) {
        values.push_back(inputs[number]);
      });
  inputs_.push_back(std::move(input));
  return values_.size() - 1;
}

size_t Recording::add_constant(Tensor tensor) {
  return add(
      [tensor = std::move(tensor)](Builder& builder, const std::vector<Val>&, std::vector<Val>& values) {
        builder.set_sources({});
        values.push_back(builder.constant(tensor));
      });
}

size_t Recording::add_layer(Source source, Layer layer) {
  const Sources sources{std::make_shared<const Source>(std::move(source))};
  return add([sources, layer = std::move(layer)](Builder& builder, const std::vector<Val>&,
                                                 std::vector<Val>& values) {
    builder.set_sources(sources);
    for (const Val result : in_node(*sources[0], [&] { return layer(values); })) {
      builder.name(result, sources[0]->name);
      values.push_back(result);
    }
  });
}

void Recording::add_output(std::string name, size_t value) {
  if (name.empty() || std::ranges::any_of(outputs_, [&](const auto& output) { return output.first == name; }))
    fail_invalid("the output name '{}' is empty or taken; give each output its own", name);
  outputs_.emplace_back(std::move(name), value);
}

std::pair<size_t, int> Recording::find_axis(const std::string& name) const {
  if (!named_axes_.contains(name)) fail_invalid("no input has an axis named '{}'", name);
  return named_axes_.at(name);
}

Graph Recording::import(const ImportOptions& options) const {
  if (!options.inputs.empty() || !options.outputs.empty() || !options.constants.empty() ||
      !options.signature.empty() || !options.tags.empty()) {
    fail_invalid(
        "the options inputs, outputs, constants, signature and tags are for model files; leave them empty");
  }
  if (outputs_.empty()) fail_invalid("the network has no outputs; call mark_output()");
  Graph graph = play(options.shapes, {});
  const KnownExtents known_extents = find_known_extents(graph);
  if (!known_extents.empty()) graph = play(options.shapes, known_extents);
  return graph;
}

size_t Recording::add(Step step) {
  const size_t first = values_.size();
  step(builder_, {}, values_);
  steps_.push_back(std::move(step));
  return first;
}

Graph Recording::play(const std::vector<ShapeRange>& shapes, const KnownExtents& known_extents) const {
  Builder builder;
  const std::vector<Val> inputs = add_inputs(builder, inputs_, shapes, known_extents);
  std::vector<Val> values;
  for (const Step& step : steps_) step(builder, inputs, values);
  for (const auto& [name, value] : outputs_) builder.add_output(name, values[value]);
  return builder.finish();
}

}  // namespace castiron
