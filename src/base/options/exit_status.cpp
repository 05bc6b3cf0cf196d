#include "base/options/exit_status.h"

#include <new>
#include <system_error>

#include "base/options/words.h"

namespace castiron {

ProgramFailure failure_of(const std::exception& thrown) {
  if (dynamic_cast<const UsageError*>(&thrown) != nullptr) return {kWrongUsage, thrown.what()};
  if (const auto* error = dynamic_cast<const Error*>(&thrown))
    return {error->kind() == Error::Kind::kInternal ? kBug : kRefused, thrown.what()};
  if (dynamic_cast<const std::bad_alloc*>(&thrown) != nullptr)
    return {kRefused, "out of memory; free some, or use smaller shapes"};
  return {dynamic_cast<const std::system_error*>(&thrown) != nullptr ? kRefused : kBug, thrown.what()};
}

}  // namespace castiron
