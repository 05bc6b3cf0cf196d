#include "frontends/lowerings/inputs.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

using Axes = std::vector<DeclaredAxis>;

// Exporters write these for axes that have nothing to do with each other.
bool is_placeholder(const std::string& name) {
  return name == "None" || name == "unk" || name == "unknown" || name == "dynamic" ||
         std::ranges::none_of(name, [](unsigned char c) { return std::isalpha(c) != 0 || c > 127; });
}

// The extent to tune for when the user names none.
int64_t guess_extent(const std::string& name, int axis, int rank) {
  constexpr int64_t kImageSide = 224;
  constexpr int64_t kLength = 128;
  const auto mentions = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  if (mentions("batch")) return 1;
  if (mentions("seq") || mentions("len")) return kLength;
  if (axis == 0) return 1;
  if (rank == 4) return axis == 1 ? 3 : kImageSide;
  return rank > 4 ? 16 : kLength;
}

std::string axes_text(const Axes& axes) {
  return "[" +
         join(axes, ", ",
              [](const DeclaredAxis& axis) {
                return axis.extent >= 0 ? std::to_string(axis.extent) : axis.name.empty() ? "?" : axis.name;
              }) +
         "]";
}

void check_range(const ShapeRange& range, const Axes& axes) {
  for (const std::vector<int64_t>* shape : {&range.min, &range.opt, &range.max}) {
    if (shape->size() != axes.size()) {
      fail_invalid("input '{}' is given the shape {}, but it has {} axes: {}; give a shape of that form",
                   range.input, shape_text(*shape), axes.size(), axes_text(axes));
    }
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i].extent < 0 || axes[i].extent == (*shape)[i]) continue;
      fail_invalid(
          "input '{}' is given the shape {}, but the model fixes axis {} of {}; give that extent, or export "
          "it with that axis dynamic",
          range.input, shape_text(*shape), i, axes_text(axes));
    }
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    if (0 <= range.min[i] && range.min[i] <= range.opt[i] && range.opt[i] <= range.max[i] &&
        range.max[i] <= kUnbounded)
      continue;
    fail_invalid("--shape for input '{}' needs 0 <= MIN <= OPT <= MAX on axis {}, not {}, {} and {}",
                 range.input, i, range.min[i], range.opt[i], range.max[i]);
  }
}

// One shape of three extents is taken for a range too, since Python writes both alike.
ShapeRange as_axis_range(const ShapeRange& given, const std::string& axis) {
  const std::vector<int64_t>& opt = given.opt;
  const bool is_triple = opt.size() == 3 && given.min == opt && given.max == opt;
  ShapeRange range = is_triple ? ShapeRange{axis, {opt[0]}, {opt[1]}, {opt[2]}}
                               : ShapeRange{axis, given.min, opt, given.max};
  if (range.min.size() != 1 || range.opt.size() != 1 || range.max.size() != 1)
    fail_invalid("'{}' is an axis, but is given the shape {}; give one extent, or MIN,OPT,MAX", axis,
                 shape_text(opt));
  if (range.min[0] < 0 || range.min > range.opt || range.opt > range.max || range.max[0] > kUnbounded) {
    fail_invalid("--shape for the axis '{}' needs 0 <= MIN <= OPT <= MAX, not {}, {} and {}", axis,
                 range.min[0], range.opt[0], range.max[0]);
  }
  return range;
}

std::vector<std::string> dynamic_axes(std::span<const DeclaredInput> inputs) {
  std::vector<std::string> names;
  for (const DeclaredInput& input : inputs) {
    for (int axis = 0; input.axes && axis < count_of(*input.axes); ++axis) {
      if ((*input.axes)[axis].extent < 0 && !contains(names, axis_name(input, axis)))
        names.push_back(axis_name(input, axis));
    }
  }
  return names;
}

class InputShapes {
 public:
  InputShapes(SymbolTable& symbols, const KnownExtents& known_extents,
              const std::map<std::string, ShapeRange>& axis_ranges)
      : symbols_(symbols), known_extents_(known_extents), axis_ranges_(axis_ranges) {}

  Shape shape_of(const DeclaredInput& input, const ShapeRange* range) {
    if (!input.axes && range == nullptr)
      fail_invalid("the model does not state the shape of input '{}'; give it with --shape", input.name);
    const Axes axes = input.axes ? *input.axes : Axes(range->opt.size());
    if (range != nullptr) check_range(*range, axes);
    Shape shape;
    for (int i = 0; i < count_of(axes); ++i) {
      const bool named = !is_placeholder(axes[i].name);
      Symbol symbol{.name = axis_name({input.name, input.dtype, axes}, i),
                    .opt = guess_extent(axes[i].name, i, count_of(axes))};
      const auto [least, most] = axes[i].range;
      if (axes[i].example > 0) symbol.opt = axes[i].example;
      symbol = {0, symbol.name, least, most, std::clamp(symbol.opt, least, most)};
      if (const auto known = known_extents_.find(symbol.name); known != known_extents_.end()) {
        symbol.min = known->second.least;
        if (known->second.only > 0) symbol.opt = known->second.only;
        // Such as the samples of a waveform, of which many make one frame.
        constexpr int64_t kUsualFrames = 128;
        if (symbol.opt < symbol.min)
          symbol.opt = symbol.min * (count_of(axes) <= 3 && i > 0 ? kUsualFrames : 1);
      }
      const auto found = axis_ranges_.find(symbol.name);
      const ShapeRange* given = range != nullptr              ? range
                                : found != axis_ranges_.end() ? &found->second
                                                              : nullptr;
      const int place = range != nullptr ? i : 0;
      if (given != nullptr)
        symbol = {0, symbol.name, given->min[place], given->max[place], given->opt[place]};
      if (axes[i].extent < 0 && (symbol.min < least || symbol.max > most)) {
        fail_invalid(
            "--shape lets axis {} of input '{}' be {}, but the model was exported for {}; narrow the range, "
            "or export it for a wider one",
            i, input.name, symbol.min < least ? symbol.min : symbol.max,
            symbol.min < least ? fmt::format("at least {}", least) : fmt::format("at most {}", most));
      }
      if (axes[i].extent >= 0) {
        shape.emplace_back(axes[i].extent);
      } else {
        shape.push_back(named ? shared(symbol, given != nullptr, axes[i].group) : symbols_.add(symbol));
      }
    }
    return shape;
  }

 private:
  // An axis without a range takes that of the first of its name.
  Dim shared(Symbol symbol, bool has_range, int group) {
    std::vector<std::pair<int, Dim>>& known = by_name_[symbol.name];
    for (const auto& [its_group, dim] : known) {
      const Interval range = dim.range();
      if (its_group == group &&
          (!has_range || (range.min == symbol.min && range.max == symbol.max && dim.opt() == symbol.opt)))
        return dim;
    }
    if (!has_range && !known.empty()) {
      const Dim& first = known[0].second;
      symbol = {0, symbol.name, first.range().min, first.range().max, first.opt()};
    }
    return known.emplace_back(group, symbols_.add(symbol)).second;
  }

  SymbolTable& symbols_;
  const KnownExtents& known_extents_;
  const std::map<std::string, ShapeRange>& axis_ranges_;
  std::map<std::string, std::vector<std::pair<int, Dim>>> by_name_;
};

template <class T>
bool parse_whole(std::string_view word, T& value) {
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  return error == std::errc() && end == word.end();
}

// None unless the type holds the value.
std::optional<Tensor> parse_element(std::string_view word, DType dtype) {
  if (dtype == DType::kBool && (word == "true" || word == "True")) word = "1";
  if (dtype == DType::kBool && (word == "false" || word == "False")) word = "0";
  if (double real = 0; is_float(dtype))
    return parse_whole(word, real) ? std::optional(scalar_tensor(real, dtype)) : std::nullopt;
  int64_t whole = 0;
  if (!parse_whole(word, whole)) return std::nullopt;
  const Tensor element = tensor_of_ints({&whole, 1}, {}, dtype);
  return to_ints(element)[0] == whole ? std::optional(element) : std::nullopt;
}

}  // namespace

Val fixed_input(Builder& builder, const DeclaredInput& input, std::string_view text) {
  std::vector<Val> elements;
  for (const std::string_view word : split(text, ',')) {
    const std::optional<Tensor> element = parse_element(word, input.dtype);
    if (!element)
      fail_invalid("--constant '{}': '{}' is not a value of type {}", input.name, word, name_of(input.dtype));
    elements.push_back(builder.constant(*element));
  }
  if (!input.axes) return elements.size() == 1 ? elements[0] : stack(elements, 0);
  Shape shape;
  for (const DeclaredAxis& axis : *input.axes) shape.emplace_back(std::max<int64_t>(axis.extent, -1));
  const auto open = std::ranges::count(shape, Dim(-1));
  if (open == 0 && elements.size() == 1) return broadcast_to(elements[0], shape);
  const int64_t known = std::abs(product(shape).value());
  if (open > 1 || known == 0 ||
      (open == 0 ? std::ssize(elements) != known : std::ssize(elements) % known != 0)) {
    fail_invalid("--constant '{}': {} value(s) do not make a tensor of shape {}", input.name, elements.size(),
                 axes_text(*input.axes));
  }
  return reshape_with_markers(stack(elements, 0), shape, false);
}

std::string axis_name(const DeclaredInput& input, int axis) {
  const std::string& name = input.axes.value()[axis].name;
  return is_placeholder(name) ? fmt::format("{}[{}]", input.name, axis) : name;
}

MatchedRanges match_ranges(std::span<const DeclaredInput> inputs, std::span<const ShapeRange> ranges) {
  std::vector<std::string> names;
  for (const DeclaredInput& input : inputs) names.push_back(input.name);
  const std::vector<std::string> axes = dynamic_axes(inputs);
  const auto is_name = [&](const ShapeRange& range) {
    return contains(names, range.input) || contains(axes, range.input);
  };
  std::vector<ShapeRange> patterns_first(ranges.begin(), ranges.end());
  std::ranges::stable_sort(patterns_first, {}, is_name);

  MatchedRanges matched{std::vector<std::optional<ShapeRange>>(inputs.size())};
  for (const ShapeRange& range : patterns_first) {
    const auto matches = [&, exactly = is_name(range)](const std::string& name) {
      return exactly ? name == range.input : matches_wildcard(range.input, name);
    };
    if (std::ranges::any_of(names, matches)) {
      for (size_t i = 0; i < names.size(); ++i) {
        if (matches(names[i])) matched.of_inputs[i] = {names[i], range.min, range.opt, range.max};
      }
    } else if (std::ranges::any_of(axes, matches)) {
      for (const std::string& axis : axes) {
        if (matches(axis)) matched.of_axes[axis] = as_axis_range(range, axis);
      }
    } else {
      const auto quoted = [](const std::string& name) { return "'" + name + "'"; };
      fail_invalid("the model has no input '{}'; its inputs are {}{}", range.input, join(names, ", ", quoted),
                   axes.empty() ? "" : ", and its dynamic axes " + join(axes, ", ", quoted));
    }
  }
  return matched;
}

std::vector<Val> add_inputs(Builder& builder, std::span<const DeclaredInput> inputs,
                            std::span<const ShapeRange> ranges, const KnownExtents& known_extents) {
  const MatchedRanges matched = match_ranges(inputs, ranges);
  InputShapes maker(builder.symbols(), known_extents, matched.of_axes);
  // Inputs with a range go first, so that the others inherit it through the names of their axes.
  std::vector<std::optional<Shape>> shapes(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (matched.of_inputs[i]) shapes[i] = maker.shape_of(inputs[i], &*matched.of_inputs[i]);
  }
  std::vector<Val> values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!shapes[i]) shapes[i] = maker.shape_of(inputs[i], nullptr);
    if (inputs[i].is_optional) {
      const Symbol is_fed{.name = fmt::format("is_fed({})", inputs[i].name), .max = 1};
      shapes[i]->insert(shapes[i]->begin(), builder.symbols().add(is_fed));
    }
    values.push_back(builder.input(
        {inputs[i].name, {inputs[i].dtype, *shapes[i]}, inputs[i].fallback, inputs[i].is_optional}));
  }
  return values;
}

}  // namespace castiron
