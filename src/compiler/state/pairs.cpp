#include "compiler/state/pairs.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/text.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "precision/layers.h"

namespace castiron {
namespace {

using Names = std::vector<std::string>;

// What the `*` of a pattern stands for, if the name matches. Without a `*` that is nothing.
std::optional<std::string> match_star(const std::string& pattern, const std::string& name) {
  const size_t star = pattern.find('*');
  if (star == std::string::npos) return name == pattern ? std::optional<std::string>("") : std::nullopt;
  if (name.size() + 1 < pattern.size() || !name.starts_with(pattern.substr(0, star)) ||
      !name.ends_with(pattern.substr(star + 1)))
    return std::nullopt;
  return name.substr(star, name.size() + 1 - pattern.size());
}

std::string fill_star(std::string pattern, const std::string& part) {
  const size_t star = pattern.find('*');
  return star == std::string::npos ? pattern : pattern.replace(star, 1, part);
}

// The inputs or the outputs that are not yet state, by their places in the graph.
class Ports {
 public:
  Ports(const Graph& graph, bool are_inputs) {
    for (int i = 0; i < (are_inputs ? count_of(graph.inputs) : count_of(graph.outputs)); ++i) {
      if (are_inputs ? !graph.declaration(graph.inputs[i]).is_state : !graph.outputs[i].is_state)
        names_[i] = {are_inputs ? graph.declaration(graph.inputs[i]).name : graph.outputs[i].name};
    }
  }

  void add_aliases(const std::map<std::string, Names>& aliases) {
    for (auto& [place, names] : names_) {
      if (const auto found = aliases.find(names[0]); found != aliases.end())
        names.insert(names.end(), found->second.begin(), found->second.end());
    }
  }

  // Each place that matches, with what the `*` stands for.
  std::map<int, std::string> matching(const std::string& pattern) const {
    std::map<int, std::string> found;
    for (const auto& [place, names] : names_) {
      for (const std::string& name : names) {
        if (const std::optional<std::string> part = match_star(pattern, name)) found.emplace(place, *part);
      }
    }
    return found;
  }

  std::optional<int> find(const std::string& name) const {
    const auto found =
        std::ranges::find_if(names_, [&](const auto& each) { return contains(each.second, name); });
    return found != names_.end() ? std::optional(found->first) : std::nullopt;
  }

  std::string listed() const {
    Names shown;
    for (const auto& [place, names] : names_) shown.push_back(names[0]);
    return shown.empty() ? "none" : some_names(shown);
  }

 private:
  std::map<int, Names> names_;
};

bool can_feed(const TensorType& output, const TensorType& input) {
  const auto may_be_equal = [](const Dim& a, const Dim& b) {
    return !a.is_constant() || !b.is_constant() || a == b;
  };
  return output.dtype == input.dtype && std::ranges::equal(output.shape, input.shape, may_be_equal);
}

void check_pair(const Graph& graph, const Output& output, const op::Input& input) {
  if (input.is_optional || !output.vanishing.empty()) {
    fail_unsupported(
        "output '{}' cannot be the state of input '{}', since one of them is not always a tensor "
        "of one rank; feed it yourself",
        output.name, input.name);
  }
  if (can_feed(graph.type(output.value), input.type)) return;
  fail_invalid(
      "output '{}' is {}, so it cannot be the state of input '{}', which is {}; pair tensors of one type, "
      "and give a state that grows a range, as in --shape=NAME=MIN,OPT,MAX",
      output.name, to_string(graph.type(output.value)), input.name, to_string(input.type));
}

// By the place of the input, that of its output.
std::map<int, int> find_pairs(const Graph& graph, std::span<const StatePair> pairs, const Aliases& aliases) {
  Ports inputs(graph, true);
  Ports outputs(graph, false);
  inputs.add_aliases(aliases.inputs);
  outputs.add_aliases(aliases.outputs);
  std::map<int, int> found;
  for (const auto& [output, input] : pairs) {
    const auto stars = std::ranges::count(output, '*');
    if (stars > 1 || stars != std::ranges::count(input, '*'))
      fail_invalid("--state '{}={}' cannot pair names; give one * on each side, or none", output, input);
    const std::map<int, std::string> matches = outputs.matching(output);
    if (matches.empty())
      fail_invalid("--state: the model has no output '{}'; its outputs are {}", output, outputs.listed());
    for (const auto& [place, part] : matches) {
      const std::optional<int> fed = inputs.find(fill_star(input, part));
      if (!fed) {
        fail_invalid("--state: the model has no input '{}' for output '{}'; its inputs are {}",
                     fill_star(input, part), graph.outputs[place].name, inputs.listed());
      }
      if (const int other = found.emplace(*fed, place).first->second; other != place) {
        fail_invalid("--state gives input '{}' both output '{}' and '{}'; keep one", fill_star(input, part),
                     graph.outputs[other].name, graph.outputs[place].name);
      }
      check_pair(graph, graph.outputs[place], graph.declaration(graph.inputs[*fed]));
    }
  }
  return found;
}

}  // namespace

Graph with_states(const Graph& graph, std::span<const StatePair> pairs, const Aliases& aliases) {
  std::map<int, int> output_of = find_pairs(graph, pairs, aliases);
  for (int input = 0, output = 0; input < count_of(graph.inputs); ++input) {
    if (!graph.declaration(graph.inputs[input]).is_state) continue;
    while (!graph.outputs[output].is_state) ++output;
    output_of[input] = output++;
  }
  Builder builder(graph.symbols);
  Rewriter rewriter(graph, builder);
  for (const bool is_state : {false, true}) {
    for (int i = 0; i < count_of(graph.inputs); ++i) {
      op::Input declared = graph.declaration(graph.inputs[i]);
      declared.is_state = is_state;
      if (output_of.contains(i) == is_state)
        rewriter.set(graph.inputs[i], builder.input(std::move(declared)));
    }
  }
  for (const Node& node : graph.nodes) {
    builder.inherit(node);
    if (!node.is<op::Input>()) rewriter.copy(node);
  }
  for (int i = 0; i < count_of(graph.outputs); ++i) {
    const Output& output = graph.outputs[i];
    if (std::ranges::none_of(output_of, [&](const auto& pair) { return pair.second == i; }))
      builder.add_output(output.name, rewriter[output.value], output.vanishing);
  }
  for (const auto& [input, output] : output_of)
    builder.add_output(graph.outputs[output].name, rewriter[graph.outputs[output].value], {}, true);
  return builder.finish();
}

std::optional<std::string> suggest_states(const Graph& graph) {
  // As exporters and authors name them. The first that pairs an output counts.
  static const std::array<StatePair, 19> kHabits = {{
      {"present*", "past_key_values*"},
      {"present*", "past*"},
      {"new_*", "*"},
      {"next_*", "*"},
      {"updated_*", "*"},
      {"out_*", "in_*"},
      {"out_*", "*"},
      {"*_out", "*_in"},
      {"*_out", "*"},
      {"*_next", "*"},
      {"*_new", "*"},
      {"*N", "*"},
      {"*n", "*0"},
      {"*n", "*"},
      {"*_n", "*_0"},
      {"r*o", "r*i"},
      {"output_*", "input_*"},
      {"Y_*", "initial_*"},
      {"final_*", "initial_*"},
  }};
  const Ports inputs(graph, true);
  const Ports outputs(graph, false);
  std::vector<int> paired;
  Names flags;
  for (const auto& [output, input] : kHabits) {
    std::vector<StatePair> found;
    const std::map<int, std::string> matches = outputs.matching(output);
    for (const auto& [place, part] : matches) {
      const std::optional<int> fed = inputs.find(fill_star(input, part));
      if (!fed || contains(paired, place) ||
          !can_feed(graph.type(graph.outputs[place].value), graph.type(graph.inputs[*fed])))
        continue;
      paired.push_back(place);
      found.push_back({graph.outputs[place].name, fill_star(input, part)});
    }
    if (found.size() > 1 && found.size() == matches.size()) found = {{output, input}};
    for (const StatePair& pair : found) flags.push_back(fmt::format("{}={}", pair.output, pair.input));
  }
  // A state helps to compute some other output.
  if (paired.empty() || count_of(paired) == count_of(graph.outputs) - graph.state_count())
    return std::nullopt;
  return fmt::format("if each run is fed outputs of the one before, {} lets the context keep them; try {}",
                     spelled("--state"), some_names(flags));
}

}  // namespace castiron
