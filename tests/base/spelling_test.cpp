#include "base/options/spelling.h"

#include <gtest/gtest.h>

namespace castiron {
namespace {

std::string spelled_for(Caller caller) {
  const CallerScope scope(caller);
  return spelled("use --precision=int8, --target=sm_90, --no-fallback or --calibrate; not --json.");
}

TEST(Spelling, FollowsTheCaller) {
  EXPECT_EQ(spelled_for(Caller::kCommandLine),
            "use --precision int8, --target sm_90, --no-fallback or --calibrate; not --json.");
  EXPECT_EQ(spelled_for(Caller::kPython),
            R"(use precision="int8", targets=["sm_90"], allow_fallback=False or calibrate=; not --json.)");
  EXPECT_EQ(spelled_for(Caller::kCpp),
            R"(use options.precision = Precision::kInt8, "sm_90" in options.targets, )"
            "options.allow_fallback = false or options.samples; not --json.");
  EXPECT_EQ(
      spelled_for(Caller::kC),
      R"(use the option "precision" as "int8", the option "target" as "sm_90", the option "no-fallback" )"
      "or castiron_options_set_samples(); not --json.");
}

}  // namespace
}  // namespace castiron
