#include "frontends/unread.h"

#include <ranges>

#include "base/error.h"
#include "base/options/spelling.h"
#include "base/text.h"

namespace castiron {
namespace {

constexpr std::string_view kRemedy =
    "export the model without it, or cut the node off with --input or --output";

bool matches_any(std::string_view patterns, std::string_view name) {
  return std::ranges::any_of(std::views::split(patterns, ' '), [&](const auto& pattern) {
    return matches_wildcard(std::string_view(pattern.begin(), pattern.end()), name);
  });
}

}  // namespace

void ReadLog::check_attribute(std::string_view op, std::string_view name,
                              std::span<const HarmlessAttributes> harmless) const {
  const auto lists_it = [&](const HarmlessAttributes& entry) {
    return matches_any(entry.operators, op) && matches_any(entry.attributes, name);
  };
  if (attributes_.contains(name) || std::ranges::any_of(harmless, lists_it)) return;
  fail_unsupported("its attribute '{}' is not supported, and may change the result; {}", name,
                   spelled(kRemedy));
}

void ReadLog::check_input(int position, std::string_view name) const {
  if (position < known_inputs_) return;
  fail_unsupported("its input {} ('{}') is not supported, and may change the result; {}", position, name,
                   spelled(kRemedy));
}

}  // namespace castiron
