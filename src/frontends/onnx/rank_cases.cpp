#include "frontends/onnx/rank_cases.h"

#include <algorithm>
#include <list>
#include <set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/text.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/scope.h"

namespace castiron::onnx {
namespace {

// Passes and calibration do not reach across an If, so no more nodes than this go into one if a shape can
// avoid it.
constexpr size_t kMostNodesInCases = 32;
constexpr size_t kMostVanishing = 3;

constexpr std::string_view kBroadcasting =
    "Abs Add And Cast Ceil Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid "
    "HardSwish "
    "Identity LeakyRelu Less LessOrEqual Log Max Min Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sin "
    "Softplus Sqrt "
    "Sub Sum Tanh Where";

std::string squeeze_message() {
  return spelled(
      "it names no axes, so an extent of 1 on a dynamic axis would change the rank; fix that shape with "
      "--shape");
}

bool works_on_last_axis(const pb::Node& node, int opset) {
  if (node.op_type() != "Softmax" && node.op_type() != "LogSoftmax" && node.op_type() != "LayerNormalization")
    return false;
  const auto axis = std::ranges::find(node.attributes(), "axis", &pb::Attribute::name);
  return axis != node.attributes().end() ? axis->integer() == -1 : opset >= 13;
}

// Broadcasting aligns the last axes, so it puts back those that vanished from the front, but no others.
void require_only_leading_vanish(const Item& item) {
  Builder& builder = item.tensor.builder();
  const Sources outer = builder.sources();
  builder.set_sources(item.squeezed_by);
  for (const int axis : item.vanishing) {
    builder.require(
        max(1 - is_equal(item.tensor.dim(axis), 1), is_equal(product(extents(item.tensor, 0, axis)), 1)),
        squeeze_message());
  }
  builder.set_sources(outer);
}

Dim in_case(const RankCase& each, Dim dim) {
  for (const Dim& one : each.ones)
    dim = dim == one ? 1 : one.symbol() != nullptr ? dim.substitute(one, 1) : dim;
  return dim;
}

}  // namespace

OpenRank cases_of(std::string_view name, const Item& item) {
  OpenRank open;
  open.tensor = name;
  open.sources = item.squeezed_by;
  open.message = squeeze_message();
  const size_t count = item.vanishing.size() <= kMostVanishing ? size_t{1} << item.vanishing.size() : 1;
  for (size_t dropped = 0; dropped < count; ++dropped) {
    std::vector<int> axes;
    Shape ones;
    Dim holds = 1;
    for (size_t i = 0; i < item.vanishing.size(); ++i) {
      const Dim extent = item.tensor.dim(item.vanishing[i]);
      const bool goes = (dropped >> i & 1) != 0;
      holds = min(holds, goes ? is_equal(extent, 1) : 1 - is_equal(extent, 1));
      if (!goes) continue;
      axes.push_back(item.vanishing[i]);
      ones.push_back(extent);
    }
    const auto assume = [=](Scope& scope) {
      const Item whole = scope.find(name);
      scope.redefine(name, {drop_axes(whole.tensor, axes), whole.type});
    };
    if (holds != 0)
      open.cases.push_back({item.tensor.builder().dim_value(holds, DType::kBool), ones, assume});
  }
  return open;
}

std::optional<Item> pass_vanishing(const pb::Node& node, const Items& inputs, int opset) {
  const auto first = std::ranges::find_if(inputs, [](const Item& each) { return !each.vanishing.empty(); });
  if (first == inputs.end() || node.op_type() == "Size") return Item();
  if (!is_standard(node.domain(), node.op_type())) return std::nullopt;
  const Val x = first->tensor;
  const int solid_axes = x.rank() - 1 - first->vanishing.back();
  int other_rank = 0;
  for (const Item& each : inputs) {
    if (each.vanishing.empty() && each.tensor) other_rank = std::max(other_rank, each.tensor.rank());
    if (!each.vanishing.empty() && (each.vanishing != first->vanishing || each.tensor.shape() != x.shape()))
      return std::nullopt;
  }
  const bool is_alone = first == inputs.begin() && (inputs.size() < 2 || inputs[1].vanishing.empty());
  if (node.op_type() == "Reshape" && is_alone && inputs.size() == 2 && inputs[1].tensor) {
    const std::optional<Shape> target = x.builder().known_dims(inputs[1].tensor);
    return target && !contains(*target, Dim(0)) ? std::optional(Item()) : std::nullopt;
  }
  const bool works_on_rows =
      works_on_last_axis(node, opset) || (node.op_type() == "MatMul" && other_rank == 2);
  if (works_on_rows && is_alone && solid_axes > 0) return *first;
  if (!contains(split(kBroadcasting, ' '), node.op_type())) return std::nullopt;
  if (other_rank <= solid_axes) return *first;
  if (other_rank < x.rank()) return std::nullopt;
  require_only_leading_vanish(*first);
  return Item();
}

/// Imports the nodes behind an open rank.
class Scope::CaseImporter {
 public:
  CaseImporter(Scope& scope, const OpenRank& open) : scope_(scope), open_(open) {
    for (const RankCase& each : open.cases) cases_.push_back(&each);
  }

  /// Gives how many of `nodes` it has imported. That is none if the scope now assumes one case.
  size_t run(std::span<const pb::Node* const> nodes, const Names& kept) {
    const std::optional<Closing> closing = scope_.tries_cases_ ? find_closing(nodes, kept) : std::nullopt;
    if (!closing && open_.needs_all && cases_.size() > 1)
      fail_unsupported("{}: {}", open_.sources.at(0)->to_string(), open_.message);
    if (!closing) cases_.resize(1);
    if (cases_.size() < open_.cases.size() || !closing) require_a_case();
    if (!closing) {
      cases_[0]->assume(scope_);
      return 0;
    }
    const std::vector<Val> results = add_cases(cases_, scope_, nullptr, *closing);
    for (size_t i = 0; i < results.size(); ++i) scope_.define(closing->names[i], results[i]);
    return closing->length;
  }

 private:
  /// A point at which all cases give tensors of the same ranks.
  struct Closing {
    size_t length = 0;
    /// Those of the first `length` nodes that depend on the case, and their results that are read later.
    std::vector<const pb::Node*> nodes;
    Names names;
    /// For each name, unless the cases differ in an extent.
    std::vector<std::optional<Shape>> shapes;
  };

  struct Trial {
    Trial(Scope& outer, const RankCase& each) : tried(each), nested(outer.builder()), scope(outer, &nested) {
      scope.tries_cases_ = false;
      each.assume(scope);
    }

    const RankCase& tried;
    Nested nested;
    Scope scope;
  };

  // It also drops the cases that the model cannot run, and imports the nodes on the way that no case affects.
  std::optional<Closing> find_closing(std::span<const pb::Node* const> nodes, const Names& kept) {
    std::list<Trial> trials;
    for (const RankCase* each : cases_) trials.emplace_back(scope_, *each);
    std::map<std::string_view, size_t> last_read;
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const std::string_view name : names_read(*nodes[i])) last_read[name] = i;
    }
    for (const std::string_view name : kept) last_read[name] = nodes.size();
    std::set<std::string_view> affected;
    if (!open_.tensor.empty()) affected.insert(open_.tensor);
    const auto is_affected = [&](std::string_view name) { return affected.contains(name); };
    Closing here;
    std::optional<Closing> earliest;
    for (const pb::Node* const& node : nodes) {
      if (here.length >= kMostNodesInCases && (earliest || !open_.needs_all)) break;
      if (here.length++ > 0 && std::ranges::none_of(names_read(*node), is_affected)) {
        scope_.import_nodes({&node, 1}, Names(node->outputs().begin(), node->outputs().end()));
        continue;
      }
      trials.remove_if([&](Trial& trial) { return !can_import(trial.scope, node); });
      if (trials.empty()) return std::nullopt;
      cases_.clear();
      for (const Trial& trial : trials) cases_.push_back(&trial.tried);
      if (trials.size() == 1) return std::nullopt;
      here.nodes.push_back(node);
      for (const std::string& name : node->outputs()) {
        if (!name.empty()) here.names.emplace_back(*affected.insert(name).first);
      }
      std::erase_if(here.names, [&](std::string_view name) { return last_read[name] < here.length; });
      if (!find_shapes(trials, here)) continue;
      if (!contains(here.shapes, std::nullopt)) return here;
      if (!earliest) earliest = here;
    }
    return earliest;
  }

  static bool can_import(Scope& scope, const pb::Node* const& node) {
    try {
      scope.import_nodes({&node, 1}, {});
      return true;
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::kInvalid && error.kind() != Error::Kind::kUnsupported) throw;
      return false;
    }
  }

  // Whether the cases can join here. An extent that is fixed in the first may not become dynamic for the sake
  // of the others, since the layers behind it may need it.
  bool find_shapes(std::list<Trial>& trials, Closing& here) const {
    here.shapes.clear();
    for (const std::string_view name : here.names) {
      std::vector<Val> values;
      for (Trial& trial : trials) {
        const Item item = trial.scope.find(name);
        if (!item.tensor || item.is_optional || !item.vanishing.empty() || item.element().narrow_bits != 0)
          return false;
        values.push_back(item.tensor);
        if (item.tensor.rank() != values[0].rank() || item.tensor.dtype() != values[0].dtype()) return false;
      }
      std::optional<Shape>& shape = here.shapes.emplace_back(Shape());
      for (int axis = 0; axis < values[0].rank(); ++axis) {
        const auto suits_all = [&](Val candidate) {
          return std::ranges::equal(trials, values, [&](const Trial& trial, Val value) {
            return trial.nested.is_outer(value.dim(axis)) &&
                   in_case(trial.tried, value.dim(axis)) == in_case(trial.tried, candidate.dim(axis));
          });
        };
        const auto common = std::ranges::find_if(values, suits_all);
        if (common == values.end() && !open_.needs_all && values[0].dim(axis).is_constant() &&
            values[0].dim(axis) != 1)
          return false;
        if (common == values.end()) shape.reset();
        if (shape) shape->push_back(common->dim(axis));
      }
    }
    return true;
  }

  void require_a_case() const {
    Builder& builder = scope_.builder();
    Val holds = cases_[0]->condition;
    for (const RankCase* each : cases_) holds = holds | each->condition;
    const Sources outer = builder.sources();
    builder.set_sources(open_.sources);
    builder.require(builder.read_dims(cast(holds, DType::kI64), {.name = "the condition", .max = 1})[0],
                    open_.message);
    builder.set_sources(outer);
    if (scope_.tries_cases_ && open_.tensor.empty())
      scope_.model().note(fmt::format("warning: {}: {}", open_.sources.at(0)->to_string(), open_.message));
  }

  // `around` is the branch that `scope` builds, if it is one of these.
  std::vector<Val> add_cases(std::span<const RankCase* const> cases, Scope& scope, Nested* around,
                             const Closing& closing) const {
    std::vector<Val> results;
    if (cases.size() == 1) {
      cases[0]->assume(scope);
      scope.import_nodes(closing.nodes, {});
      for (size_t i = 0; i < closing.names.size(); ++i) {
        const Val result = scope.find(closing.names[i]).tensor;
        results.push_back(closing.shapes[i] ? expect_shape(result, *closing.shapes[i], "the result")
                                            : result);
      }
      return results;
    }
    const auto branch = [&](Nested& nested, std::span<const RankCase* const> its_cases) {
      if (around != nullptr) nested.enclose_in(*around);
      Scope inside(scope, &nested);
      inside.tries_cases_ = false;
      return Branch{nested, add_cases(its_cases, inside, &nested, closing)};
    };
    const Sources outer = scope.builder().sources();
    scope.builder().set_sources(open_.sources);
    Nested first(scope.builder());
    Nested others(scope.builder());
    const Branch if_first = branch(first, cases.first(1));
    const Branch otherwise = branch(others, cases.subspan(1));
    results = add_if(around != nullptr ? around->capture(cases[0]->condition) : cases[0]->condition, if_first,
                     otherwise);
    scope.builder().set_sources(outer);
    return results;
  }

  Scope& scope_;
  const OpenRank& open_;
  /// Those that the plan may yet hold.
  std::vector<const RankCase*> cases_;
};

size_t Scope::import_cases(const OpenRank& open, std::span<const pb::Node* const> nodes, const Names& kept) {
  return CaseImporter(*this, open).run(nodes, kept);
}

}  // namespace castiron::onnx
