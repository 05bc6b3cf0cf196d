#include "fusion/region.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "fusion/schedule.h"

namespace castiron {
namespace {

// Symbols are renumbered as they appear, so the text does not depend on where in the model a region stands.
class RegionPrinter {
 public:
  std::string print(const Region& region) {
    std::string text = fmt::format("{}{}\n", kind_of(region),
                                   region.precision == Precision::kTf32   ? " tf32"
                                   : region.precision == Precision::kBf16 ? " bf16"
                                                                          : "");
    if (region.streams) text += "streams\n";
    if (region.has_exact_sums) text += "exact sums\n";
    if (region.is_sparse) text += "sparse\n";
    if (const BlockMatrix* blocks = block_weights_of(region)) text += blocks->layout().to_string() + "\n";
    for (const Operand& operand : region.operands) {
      text += fmt::format("{} {}[{}]\n",
                          operand.written    ? "out"
                          : operand.constant ? "constant"
                                             : "in",
                          name_of(operand.dtype), print(operand.size));
    }
    text += std::visit([&](const auto& work) { return print(work); }, region.work);
    if (region.summed) text += print(*region.summed);
    return region.chained ? text + print(*region.chained) : text;
  }

  /// The symbols met so far, other than loop variables.
  const std::vector<Dim>& symbols() const { return symbols_; }

 private:
  std::string print(const Dim& dim) {
    return dim
        .substitute([&](const Symbol& symbol) {
          const auto found = renamed_.find(symbol.id);
          if (found != renamed_.end()) return found->second;
          if (!symbol.extent) symbols_.emplace_back(symbol);
          const int number = count_of(renamed_);
          const std::string name =
              symbol.extent ? fmt::format("i{}", number)
                            : fmt::format("s{}<{},{},{}>", number, symbol.min, symbol.opt, symbol.max);
          return renamed_[symbol.id] = Dim(Symbol{number, name, symbol.min, symbol.max, symbol.opt});
        })
        .to_string();
  }

  std::string print(const Shape& dims) {
    return "[" + join(dims, ", ", [&](const Dim& dim) { return print(dim); }) + "]";
  }

  std::string print(const View& view) {
    const std::string shape = print(view.shape);
    const std::string strides = print(view.strides);
    return fmt::format("view #{} {} strides {} at {}\n", view.operand, shape, strides, print(view.offset));
  }

  std::string print(const loop::Instruction& instruction) {
    std::string text = std::visit(
        Overloaded{
            [](const loop::Literal& literal) {
              return is_float(literal.value.dtype()) ? fmt::format("{}", to_doubles(literal.value)[0])
                                                     : fmt::format("{}", to_ints(literal.value)[0]);
            },
            [](const loop::Index&) { return std::string("index"); },
            [](const loop::InRange&) { return std::string("in_range"); },
            [](const loop::Load& load) {
              return fmt::format("{} #{}", load.gathered ? "gather" : "load", load.operand);
            },
            [](const loop::Apply& apply) {
              return fmt::format("{} {}>{}", name_of(apply.fn), name_of(apply.from), name_of(apply.to));
            },
            [](const loop::Reduce& reduce) { return fmt::format("reduce {}", name_of(reduce.fn)); },
            [](const loop::Accumulator& sum) {
              return sum.number == 0 ? "accumulator" : fmt::format("accumulator {}", sum.number);
            },
            [](const loop::Check& check) { return fmt::format("check {}", check.message); },
            [](const loop::Store& store) { return fmt::format("store #{}", store.operand); },
        },
        instruction.op);
    for (const Dim& formula : instruction.formulas()) text += " [" + print(formula) + "]";
    for (const loop::Ref argument : instruction.arguments()) text += fmt::format(" %{}", argument);
    return text;
  }

  std::string print(const LoopProgram& program) {
    const auto print_axis = [&](const loop::Axis& axis) {
      const std::string variable = print(axis.variable);
      return variable + " < " + print(axis.extent);
    };
    std::string text = "outer " + join(program.outer, ", ", print_axis);
    text += "; inner " + join(program.inner, ", ", print_axis) + "\n";
    for (size_t i = 0; i < program.code.size(); ++i) {
      text += fmt::format("  %{}: {} = {}\n", i, name_of(program.code[i].dtype), print(program.code[i]));
    }
    return text;
  }

  // In order, which the operands of + are not evaluated in.
  template <class... Parts>
  std::string print_all(const Parts&... parts) {
    std::string text;
    ((text += print(parts)), ...);
    return text;
  }

  static std::string print(const op::Moments& moments) {
    return fmt::format("groups {} epsilon {}\n", moments.groups, moments.epsilon);
  }

  static std::string print(const RowSums& sums) {
    return fmt::format("sums #{} of {} by {}\n", sums.operand, sums.columns, sums.part_columns);
  }

  std::string print(const MatMulRegion& work) {
    std::string text = print_all(work.a, work.b, work.epilogue);
    if (work.pair_distance != 0) text += fmt::format("pairs {}\n", work.pair_distance);
    if (work.result_sums) text += print(*work.result_sums);
    if (work.norm)
      text +=
          fmt::format("norm {} {} by {}", work.norm->is_centred, work.norm->epsilon, print(work.norm->sums));
    return text;
  }

  std::string print(const SqueezeExciteRegion& work) {
    return print_all(work.x, work.reduce, work.expand, work.scale) +
           fmt::format("factor {} {}\n", work.factor, work.is_mean);
  }

  std::string print(const ConvRegion& work) {
    const op::Conv& conv = work.attributes;
    const ConvDepth depth = work.depth.value_or(ConvDepth());
    const Shape depth_sizes{depth.extent,   depth.x_stride, depth.taps, depth.stride,
                            depth.dilation, depth.before,   depth.after};
    const std::string planes = work.depth ? print(depth_sizes) : "";
    return planes + (work.result_moments ? print(work.result_moments->attributes) : "") +
           print_all(work.x, work.weights, to_shape(conv.strides), to_shape(conv.dilations), conv.before,
                     conv.after, Shape{conv.groups, work.output_height, work.output_width}, work.epilogue) +
           (conv.ignored.empty() ? "" : fmt::format("ignored {}\n", std::ranges::count(conv.ignored, true)));
  }

  std::string print(const AttentionRegion& work) {
    std::string text = print_all(work.q, work.k, work.v, work.result);
    if (work.bias) text += print(*work.bias);
    if (work.spans) text += print(*work.spans);
    if (work.attributes.value_scale != 1)
      text += fmt::format("times {} plus {}\n", work.attributes.value_scale, work.result_zero);
    if (work.attributes.soft_cap) text += fmt::format("soft_cap {}\n", *work.attributes.soft_cap);
    if (work.attributes.fill_limit) text += fmt::format("fill_limit {}\n", *work.attributes.fill_limit);
    return text +
           fmt::format("scale {} zero_if_masked {}\n", work.attributes.scale, work.attributes.zero_if_masked);
  }

  std::string print(const MomentsRegion& work) { return print_all(work.x, work.attributes); }

  std::string print(const RecurrenceRegion& work) {
    std::string text = print_all(work.weights, work.cell);
    for (const RecurrentState& state : work.states)
      text += print(state.initial) + fmt::format("then %{} to #{}\n", state.next, state.result);
    return text;
  }

  std::string print(const ScanRegion& work) {
    return std::string(name_of(work.fn)) + print(Shape{work.outer, work.extent, work.inner});
  }
  std::string print(const TopKRegion& work) {
    return (work.largest ? "largest" : "smallest") + print(Shape{work.rows, work.extent, work.k});
  }
  std::string print(const NmsRegion& work) { return print(Shape{work.groups, work.classes, work.count}); }

  std::string print(const ScatterRegion& work) {
    return std::string(work.combine ? name_of(*work.combine) : "replace") +
           print_all(Shape{work.outer, work.count, work.inner}, work.extents) +
           (work.undo ? "undo " + print(work.undo->pitches) : "");
  }

  std::unordered_map<int, Dim> renamed_;
  std::vector<Dim> symbols_;
};

}  // namespace

CASTIRON_DEFINE_SPECIAL_MEMBERS(RegionWork);

std::string to_string(const Region& region) { return RegionPrinter().print(region); }

std::vector<Dim> symbols_of(const Region& region) {
  RegionPrinter printer;
  printer.print(region);
  return printer.symbols();
}

std::vector<std::string> all_messages(const Region& region) {
  std::vector<std::string> all = region.messages;
  all.push_back(region.if_operand_overflows);
  for (const Operand& operand : region.operands) all.push_back(operand.if_overflows);
  while (!all.empty() && all.back().empty()) all.pop_back();
  return all;
}

bool fits_fp8_attention(const Graph& graph, const Node& node) {
  constexpr int64_t kLargestHead = 128;
  return std::ranges::all_of(std::span(node.inputs).subspan(1, 2), [&](ValueId heads) {
    const Dim& size = graph.type(heads).shape[3];
    return size.is_constant() && size.value() > 0 && size.value() <= kLargestHead && size.value() % 16 == 0;
  });
}

Dim streamed_rows(const Region& region) {
  const auto* attention = std::get_if<AttentionRegion>(&region.work);
  return (attention != nullptr ? attention->q : std::get<MatMulRegion>(region.work).a).shape[2];
}

const BlockMatrix* block_weights_of(const Region& region) {
  const auto* work = std::get_if<MatMulRegion>(&region.work);
  const Operand* operand = work != nullptr ? &region.operands[work->b.operand] : nullptr;
  if (operand == nullptr || operand->buffer >= 0 || !operand->constant || !operand->constant->blocks())
    return nullptr;
  const BlockLayout& layout = operand->constant->blocks()->layout();
  const View& b = work->b;
  const bool is_whole = b.shape[2] == layout.size_k && b.shape[3] == layout.columns && b.strides[2] == 1 &&
                        b.strides[3] == layout.size_k;
  return is_whole ? &*operand->constant->blocks() : nullptr;
}

Dim product_column(const MatMulRegion& work, const Dim& column, int number) {
  const int64_t distance = work.pair_distance;
  return distance == 0 ? column
                       : (2 * floor_div(column, distance) + number) * distance + floor_mod(column, distance);
}

Tensor PackedForms::get(const std::string& key, const std::function<Tensor()>& pack) {
  const std::scoped_lock lock(mutex_);
  const auto found = forms_.find(key);
  return found != forms_.end() ? found->second : forms_[key] = pack();
}

void PackedForms::clear() {
  const std::scoped_lock lock(mutex_);
  forms_.clear();
}

std::string_view kind_of(const Region& region) {
  static constexpr std::array<std::string_view, 11> kNames = {
      "loop",    "matmul", "conv",    "attention",  "scan",          "top_k",
      "scatter", "nms",    "moments", "recurrence", "squeeze_excite"};
  return kNames.at(region.work.index());
}

}  // namespace castiron
