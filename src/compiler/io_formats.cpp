#include "compiler/io_formats.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "ir/math.h"
#include "ir/print.h"
#include "ir/rewrite.h"

namespace castiron {
namespace {

// An input or an output, as the model has it.
struct ModelPort {
  std::string name;
  std::vector<std::string> aliases;
  TensorType type;
  /// Why it must stay as it is; empty if it need not.
  std::string why_kept;
};

// What lies between such a port and the caller.
struct Conversion {
  IoFormat format;
  std::vector<double> mean, scale;

  bool computes() const { return !mean.empty() || !scale.empty(); }
};

std::string problem_with(const IoFormat& format, const TensorType& type) {
  const DType wanted = format.dtype.value_or(type.dtype);
  if (wanted != type.dtype && !(is_float(type.dtype) ? is_float(wanted) || is_8_bit_integer(wanted)
                                                     : is_integer(type.dtype) && is_integer(wanted)))
    return fmt::format(
        "that cannot be {}; floats may be floats or 8-bit integers, and integers other integers",
        name_of(wanted));
  if (format.channels_last && (type.rank() < 3 || !type.shape[1].is_constant()))
    return "channels-last takes a fixed second axis, and another behind it";
  return "";
}

// A model from TensorFlow has its channels last already.
std::optional<int> channel_axis(const Shape& shape, size_t count) {
  if (count == 1) return 0;
  if (shape.size() > 1 && shape[1] == static_cast<int64_t>(count)) return 1;
  return !shape.empty() && shape.back() == static_cast<int64_t>(count) ? std::optional(count_of(shape) - 1)
                                                                       : std::nullopt;
}

std::string problem_with(const IoValues& given, const TensorType& type) {
  if (!is_float(type.dtype)) return "only floats have a mean and a scale";
  if (given.values.empty() || !channel_axis(type.shape, given.values.size()))
    return fmt::format("there are {} values; give one, or one for each channel", given.values.size());
  return "";
}

// Finds the last entry of a list that matches a port and suits it. One that names the port exactly must.
template <class Entry>
class Entries {
 public:
  Entries(std::span<const Entry> entries, std::string_view flag) : entries_(entries), flag_(flag) {}

  const Entry* find(const ModelPort& port) {
    const Entry* found = nullptr;
    for (const Entry& entry : entries_) {
      const bool is_exact = entry.name == port.name || contains(port.aliases, entry.name);
      if (!is_exact && !matches_wildcard(entry.name, port.name)) continue;
      const std::string problem = port.why_kept.empty() ? problem_with(entry, port.type) : port.why_kept;
      if (is_exact && !problem.empty())
        fail_invalid("{} cannot apply to '{}', which is {} in the model: {}", spelled(flag_), port.name,
                     to_string(port.type), problem);
      if (problem.empty()) used_.insert(found = &entry);
    }
    return found;
  }

  void check_all_used(std::span<const std::string> names) const {
    for (const Entry& entry : entries_) {
      if (used_.contains(&entry)) continue;
      fail_invalid("{} names '{}', but no input or output that it suits has that name; they are '{}'",
                   spelled(flag_), entry.name, join(names, "', '"));
    }
  }

 private:
  std::span<const Entry> entries_;
  std::string_view flag_;
  std::set<const Entry*> used_;
};

Val per_channel(Val x, const std::vector<double>& values) {
  std::vector<int64_t> shape(x.rank(), 1);
  if (values.size() > 1) shape[channel_axis(x.shape(), values.size()).value()] = std::ssize(values);
  return x.builder().constant(tensor_of_doubles(values, std::move(shape), x.dtype()));
}

int64_t padded_channels(int64_t channels, const IoFormat& format) {
  return round_up(channels, int64_t{format.channel_multiple});
}

// A cast that fails the run where a value would wrap or overflow.
Val checked_cast(Val x, DType dtype) {
  const DType own = x.dtype();
  const auto has_all = [&](const Tensor& limit) { return !first_beyond(limit, dtype); };
  const bool is_safe = is_float(own)
                           ? own == dtype || (own != DType::kF64 && dtype != DType::kF16)
                           : is_float(dtype) || (has_all(lowest_value(own)) && has_all(highest_value(own)));
  return is_safe ? cast(x, dtype) : x.builder().add(op::Map{Fn::kNarrow, dtype}, {x});
}

Val converted_input(Builder& builder, op::Input declared, const Conversion& conversion) {
  const TensorType own = declared.type;
  const IoFormat& format = conversion.format;
  declared.type.dtype = format.dtype.value_or(own.dtype);
  if (format.channels_last) {
    declared.type.shape.erase(declared.type.shape.begin() + 1);
    declared.type.shape.emplace_back(padded_channels(own.shape[1].value(), format));
  }
  Val x = builder.input(std::move(declared));
  if (format.channels_last) x = move_axis(slice(x, -1, 0, own.shape[1]), -1, 1);
  if (conversion.computes()) x = cast(x, register_type(own.dtype));
  if (!conversion.mean.empty()) x = x - per_channel(x, conversion.mean);
  if (!conversion.scale.empty()) x = x * per_channel(x, conversion.scale);
  return checked_cast(x, own.dtype);
}

Val converted_output(Val y, const Conversion& conversion) {
  const IoFormat& format = conversion.format;
  const DType dtype = format.dtype.value_or(y.dtype());
  if (conversion.computes()) y = cast(y, register_type(y.dtype()));
  if (!conversion.scale.empty()) y = y / per_channel(y, conversion.scale);
  if (!conversion.mean.empty()) y = y + per_channel(y, conversion.mean);
  y = is_float(y.dtype()) && !is_float(dtype) ? saturate(cast(y, DType::kF32), dtype)
                                              : checked_cast(y, dtype);
  if (!format.channels_last) return y;
  const int64_t channels = y.dim(1).value();
  Shape after(y.rank(), 0);
  after.back() = padded_channels(channels, format) - channels;
  y = move_axis(y, 1, -1);
  return after.back() == 0 ? y : pad(y, Shape(y.rank(), 0), after, scalar_like(y, 0));
}

class Converter {
 public:
  Converter(const CompileOptions& options, const Aliases& aliases) : options_(options), aliases_(aliases) {}

  Graph run(const Graph& graph) {
    Builder builder(graph.symbols);
    Rewriter rewriter(graph, builder);
    for (const Node& node : graph.nodes) {
      const auto* input = node.as<op::Input>();
      builder.inherit(node);
      if (input == nullptr) {
        rewriter.copy(node);
        continue;
      }
      const Conversion conversion = conversion_for(port_of(*input));
      builder.set_sources({std::make_shared<const Source>(Source{"Input", input->name})});
      rewriter.set(node.outputs[0], converted_input(builder, *input, conversion));
    }
    for (const Output& output : graph.outputs) {
      const Conversion conversion = conversion_for(port_of(output, graph.type(output.value)));
      builder.inherit({.sources = {std::make_shared<const Source>(Source{"Output", output.name})}});
      builder.add_output(output.name, converted_output(rewriter[output.value], conversion), output.vanishing,
                         output.is_state);
    }
    formats_.check_all_used(names_);
    means_.check_all_used(names_);
    scales_.check_all_used(names_);
    return builder.finish();
  }

 private:
  static std::vector<std::string> aliases_in(const std::map<std::string, std::vector<std::string>>& all,
                                             const std::string& name) {
    return all.contains(name) ? all.at(name) : std::vector<std::string>();
  }

  bool is_paired(const ModelPort& port, std::string StatePair::* side) const {
    return std::ranges::any_of(options_.states, [&](const StatePair& pair) {
      return matches_wildcard(pair.*side, port.name) || contains(port.aliases, pair.*side);
    });
  }

  ModelPort port_of(const op::Input& input) const {
    ModelPort port{input.name, aliases_in(aliases_.inputs, input.name), input.type};
    if (input.fallback || input.is_optional) port.why_kept = "a run may leave it out";
    if (input.is_state || is_paired(port, &StatePair::input)) port.why_kept = "it is state";
    return port;
  }

  ModelPort port_of(const Output& output, const TensorType& type) const {
    ModelPort port{output.name, aliases_in(aliases_.outputs, output.name), type};
    if (!output.vanishing.empty()) port.why_kept = "its rank is known only in a run";
    if (output.is_state || is_paired(port, &StatePair::output)) port.why_kept = "it is state";
    return port;
  }

  Conversion conversion_for(const ModelPort& port) {
    names_.push_back(port.name);
    Conversion conversion;
    if (const IoFormat* format = formats_.find(port)) conversion.format = *format;
    if (const IoValues* mean = means_.find(port)) conversion.mean = mean->values;
    if (const IoValues* scale = scales_.find(port)) conversion.scale = scale->values;
    return conversion;
  }

  const CompileOptions& options_;
  const Aliases& aliases_;
  Entries<IoFormat> formats_{options_.io_formats, "--io-format"};
  Entries<IoValues> means_{options_.io_means, "--io-mean"};
  Entries<IoValues> scales_{options_.io_scales, "--io-scale"};
  std::vector<std::string> names_;
};

}  // namespace

Graph with_io_formats(Graph graph, const CompileOptions& options, const Aliases& aliases) {
  if (options.io_formats.empty() && options.io_means.empty() && options.io_scales.empty()) return graph;
  for (const IoFormat& format : options.io_formats) {
    if (format.channel_multiple < 1)
      fail_invalid("the channel multiple of '{}' is {}; give 1 or more", format.name,
                   format.channel_multiple);
  }
  for (const IoValues& scale : options.io_scales) {
    if (contains(scale.values, 0.0))
      fail_invalid("{} gives '{}' a scale of 0; give another", spelled("--io-scale"), scale.name);
  }
  return Converter(options, aliases).run(graph);
}

std::vector<int64_t> callers_shape(const CompileOptions& options, const std::string& input,
                                   std::vector<int64_t> shape) {
  const IoFormat* last = nullptr;
  for (const IoFormat& format : options.io_formats)
    last = matches_wildcard(format.name, input) ? &format : last;
  if (last == nullptr || !last->channels_last || shape.size() < 3) return shape;
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  shape.back() = padded_channels(shape.back(), *last);
  return shape;
}

void add_fed_shape(CompileOptions& options, const std::string& input, const std::vector<int64_t>& shape) {
  // The name may be an alias, or empty for the only input.
  const bool may_be_reordered =
      shape.size() >= 3 && std::ranges::any_of(options.io_formats, &IoFormat::channels_last);
  if (!may_be_reordered && std::ranges::count(options.shapes, input, &ShapeRange::input) == 0)
    options.shapes.push_back({input, shape, shape, shape});
}

}  // namespace castiron
