#include "compiler/tuning/trial_budget.h"

#include <gmock/gmock.h>

namespace castiron::test {
namespace {

using testing::ElementsAre;

TEST(TrialBudget, ThatIsLargeEnoughTimesEveryCandidate) {
  const std::vector<TrialClaim> claims{{1, 12}, {1000, 5}, {0, 1}, {3, 0}};
  EXPECT_THAT(share_trials(claims, 18), ElementsAre(12, 5, 1, 0));
}

TEST(TrialBudget, GoesByTheSquareRootOfTheTime) {
  const std::vector<TrialClaim> claims{{1, 48}, {4, 48}, {9, 48}};
  EXPECT_THAT(share_trials(claims, 30), ElementsAre(5, 10, 15));
}

TEST(TrialBudget, LeavesEachRegionEnoughToOutvoteAWrongKernel) {
  const std::vector<TrialClaim> claims{{1, 12}, {1e9, 12}};
  EXPECT_THAT(share_trials(claims, 10), ElementsAre(3, 7));
  EXPECT_THAT(share_trials(claims, 0), ElementsAre(3, 3));
}

}  // namespace
}  // namespace castiron::test
