// The reports of verify, compare and reduce, as text or as one JSON object.
#pragma once

#include "tools/checks/comparison.h"
#include "tools/checks/verify.h"
#include "tools/editing/edit.h"

namespace castiron {

std::string report(const Verdict& verdict, bool as_json);
std::string report(std::span<const Candidate> candidates, bool as_json);
std::string report(const Reduction& reduction, bool as_json);
std::string report_passes(bool as_json);

}  // namespace castiron
