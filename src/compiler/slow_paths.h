#pragma once

#include <map>
#include <string>
#include <vector>

#include "fusion/schedule.h"
#include "targets/target.h"

namespace castiron {

/// The layers that miss a device's fast kernels, by the reason.
class SlowPaths {
 public:
  void add(const Sources& sources, const std::string& reason);
  /// Adds the steps of the plan's own device.
  void add(const Schedule& schedule, const Target& target, Precision precision);

  /// One for each reason.
  std::vector<std::string> notes() const;

 private:
  std::map<std::string, std::vector<std::string>> names_;
};

}  // namespace castiron
