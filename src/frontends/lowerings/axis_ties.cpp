#include "frontends/lowerings/axis_ties.h"

#include <algorithm>
#include <cmath>

namespace castiron {
namespace {

// A bound on extents holds for some that are far apart, in one order or the other. An equation does not.
bool is_equation(const Dim& condition, const std::vector<Dim>& symbols) {
  // Each is three times the one before.
  const auto extent_at = [](int64_t place) {
    constexpr int64_t kLeast = 64;
    constexpr int64_t kMostSteps = 12;
    return kLeast * std::llround(std::pow(3, place % kMostSteps));
  };
  const auto holds = [&](bool ascending) {
    const auto extent_of = [&](const Symbol& symbol) {
      const auto place =
          std::ranges::find(symbols, symbol.id, [](const Dim& each) { return each.symbol()->id; });
      return extent_at(ascending ? place - symbols.begin() : symbols.end() - place - 1);
    };
    return condition.evaluate(extent_of) != 0;
  };
  return !holds(true) && !holds(false);
}

}  // namespace

void AxisTies::add_checks(const Graph& graph) {
  for (; seen_ < graph.nodes.size(); ++seen_) add_node(graph.nodes[seen_]);
}

void AxisTies::add_node(const Node& node) {
  for (const Graph* inner : subgraphs(node.op)) {
    for (const Node& each : inner->nodes) add_node(each);
  }
  const auto* check = node.as<op::Require>();
  const std::vector<Dim> symbols = check != nullptr ? check->condition.symbols() : std::vector<Dim>();
  if (symbols.size() < 2 || !is_equation(check->condition, symbols)) return;
  const int leader = leader_of(symbols[0].symbol()->id);
  for (const Dim& each : symbols) {
    if (const int own = leader_of(each.symbol()->id); own != leader) leaders_[own] = leader;
  }
}

int AxisTies::leader_of(int symbol) const {
  while (leaders_.contains(symbol)) symbol = leaders_.at(symbol);
  return symbol;
}

std::vector<int> AxisTies::groups() const {
  std::map<int, int> firsts;
  std::vector<int> groups;
  for (const Dim& axis : axes_)
    groups.push_back(
        firsts.emplace(leader_of(axis.symbol()->id), static_cast<int>(groups.size())).first->second);
  return groups;
}

bool AxisTies::are_all_tied() const {
  return std::ranges::all_of(groups(), [](int group) { return group == 0; });
}

}  // namespace castiron
