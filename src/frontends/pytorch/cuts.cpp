#include "frontends/pytorch/cuts.h"

#include <algorithm>
#include <ranges>

#include "base/numeric.h"
#include "frontends/pytorch/operators.h"

namespace castiron::pytorch {

Needed find_needed(const FxGraph& graph, const std::vector<std::string>& wanted,
                   const std::vector<std::string>& wanted_at_end, const std::vector<std::string>& given) {
  // For each view, the tensor whose memory it may share.
  std::map<std::string, std::string> bases;
  const auto base_of = [&](const std::string& name) { return bases.contains(name) ? bases.at(name) : name; };
  for (const FxNode& node : graph.nodes) {
    const auto [known, is_in_place] = find_importer(node.source.op_type);
    const std::vector<std::string> read = names_in(node.inputs);
    if (read.empty() || known == nullptr || (!is_in_place && known->kind < Operator::Kind::kView)) continue;
    for (const std::string& name : names_in(node.outputs)) {
      if (!contains(given, name)) bases[name] = base_of(read[0]);
    }
  }

  Needed needed;
  std::set<std::string> needed_bases;
  const auto add = [&](const std::vector<std::string>& names) {
    needed.names.insert(names.begin(), names.end());
    for (const std::string& name : names) needed_bases.insert(base_of(name));
  };
  add(wanted_at_end);
  for (const FxNode& node : std::views::reverse(graph.nodes)) {
    const std::vector<std::string> read = names_in(node.inputs);
    const std::vector<std::string> results = names_in(node.outputs);
    for (const std::string& name : results) {
      if (contains(wanted, name)) add({name});
    }
    const auto is_given = [&](const std::string& name) { return contains(given, name); };
    const auto is_needed = [&](const std::string& name) {
      return needed.names.contains(name) && !is_given(name);
    };
    const auto is_read_later = [&](const std::string& name) { return needed_bases.contains(base_of(name)); };
    // Of an unknown operator without results, or of a subgraph, it is not known what they write.
    const bool may_write_any = (results.empty() && find_importer(node.source.op_type).known == nullptr) ||
                               contains(node.keywords, "out") ||
                               node.source.op_type.starts_with("higher_order.wrap");
    const bool writes_first = node.source.op_type.ends_with('_') && !read.empty() &&
                              std::ranges::none_of(results, is_given) && is_read_later(read[0]);
    if (std::ranges::any_of(results, is_needed) || writes_first ||
        (may_write_any && std::ranges::any_of(read, is_read_later))) {
      needed.nodes.push_back(&node);
      add(read);
    }
  }
  add(wanted);
  std::ranges::reverse(needed.nodes);
  return needed;
}

}  // namespace castiron::pytorch
