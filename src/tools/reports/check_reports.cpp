#include "tools/reports/check_reports.h"

#include "base/error.h"
#include "base/text.h"
#include "passes/pipeline.h"
#include "tools/reports/json.h"

namespace castiron {
namespace {

Json check_json(const TensorCheck& check) {
  return {{"name", check.name}, {"error", check.error}, {"remark", check.remark}};
}

std::string check_text(const TensorCheck& check) {
  return fmt::format("'{}' has the error {:.2g}{}{}", check.name, check.error,
                     check.remark.empty() ? "" : ": ", check.remark);
}

Json candidate_json(const Candidate& candidate) {
  return {{"mode", name_of(candidate.mode)},
          {"device", candidate.device},
          {"precision", candidate.precision},
          {"build_seconds", candidate.build_seconds},
          {"compute_ms", statistics_json(candidate.compute_ms)},
          {"error", candidate.error},
          {"predictions", array_of(candidate.predictions, [](const Prediction& each) {
             return Json{{"index", each.index}, {"label", each.label}, {"score", each.score}};
           })}};
}

}  // namespace

std::string report(const Verdict& verdict, bool as_json) {
  if (as_json) {
    Json first;
    if (verdict.first)
      first = {{"node", verdict.first->node.name},
               {"op_type", verdict.first->node.op_type},
               {"tensor", check_json(verdict.first->result)}};
    return text_of({{"passes", verdict.passes()},
                    {"reference", verdict.reference},
                    {"tolerance", verdict.tolerance},
                    {"outputs", array_of(verdict.outputs, check_json)},
                    {"first_divergence", first},
                    {"remark", verdict.remark}});
  }
  std::string text =
      fmt::format("against {}, with a tolerance of {}:\n", verdict.reference, verdict.tolerance);
  for (const TensorCheck& output : verdict.outputs)
    text +=
        fmt::format("{:<6} {}\n", output.error <= verdict.tolerance ? "right" : "WRONG", check_text(output));
  if (verdict.first)
    text += fmt::format("it begins at {}, whose result {}\n", verdict.first->node.to_string(),
                        check_text(verdict.first->result));
  return text + (verdict.remark.empty() ? "" : verdict.remark + "\n");
}

std::string report(std::span<const Candidate> candidates, bool as_json) {
  if (as_json) return text_of({{"engines", array_of(candidates, candidate_json)}});
  std::string text = fmt::format("device       {}\n", candidates[0].device);
  const auto add_row = [&](std::string_view title, const auto& cell) {
    text += fmt::format("{:<12}{}\n", title, join(candidates, "", [&](const Candidate& each) {
                          return fmt::format(" {:>24}", cell(each));
                        }));
  };
  add_row("", [](const Candidate& each) { return name_of(each.mode); });
  add_row("computes in", [](const Candidate& each) { return each.precision; });
  add_row("build, s", [](const Candidate& each) { return fmt::format("{:.1f}", each.build_seconds); });
  add_row("latency, ms", [](const Candidate& each) { return fmt::format("{:.4g}", each.compute_ms.median); });
  add_row("speed-up", [&](const Candidate& each) {
    return fmt::format("{:.2f}x", candidates[0].compute_ms.median / each.compute_ms.median);
  });
  add_row("error", [](const Candidate& each) { return fmt::format("{:.2g}", each.error); });
  for (size_t place = 0; place < candidates[0].predictions.size(); ++place) {
    add_row(fmt::format("top {}", place + 1), [&](const Candidate& each) {
      const Prediction& top = each.predictions.at(place);
      return fmt::format("{:.17} {:>6.3g}", top.label.empty() ? std::to_string(top.index) : top.label,
                         top.score);
    });
  }
  return text;
}

std::string report(const Reduction& reduction, bool as_json) {
  if (as_json) {
    return text_of({{"nodes_before", reduction.nodes_before},
                    {"nodes_after", reduction.nodes_after},
                    {"trials", reduction.trials},
                    {"failure", reduction.failure}});
  }
  return fmt::format("{} of {} nodes are left after {} trials, and end with {}\n", reduction.nodes_after,
                     reduction.nodes_before, reduction.trials, reduction.failure);
}

std::string report_passes(bool as_json) {
  return as_json ? text_of({{"passes", pass_names()}}) : join(pass_names(), "\n", std::identity()) + "\n";
}

}  // namespace castiron
