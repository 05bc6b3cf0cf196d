// Reports as text for people, and as one JSON object for programs. Each ends with a newline.
#pragma once

#include <string>

#include "plan/summary.h"
#include "tools/bench/load.h"
#include "tools/bench/profile.h"
#include "tools/inspection/model_summary.h"

namespace castiron {

struct BenchReport {
  BenchmarkResult alone;
  std::vector<LoadResult> loads;
  std::optional<Profile> profile;
  std::optional<double> start_ms;
};

/// The type, the shape, the range of the values and the first few of them.

std::string text_report(const BenchReport& report);
/// Lists every node if `with_nodes`, and otherwise counts the operators.
std::string text_report(const ModelSummary& model, bool with_nodes);
/// Lists every step if `with_steps`, and otherwise counts them.
std::string text_report(const PlanSummary& plan, bool with_steps);

std::string json_report(const BenchReport& report);
std::string json_report(const ModelSummary& model);
std::string json_report(const PlanSummary& plan);
std::string json_report(const NamedTensors& outputs, bool with_values);

/// A page that needs no other file. A profile without times gives one without them.
std::string html_report(const std::string& title, const Profile& profile);

}  // namespace castiron
