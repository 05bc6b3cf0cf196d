#include "cli/exec/flags.h"

#include <fmt/core.h>

#include <climits>
#include <cmath>

#include "base/numeric.h"
#include "base/options/words.h"

namespace castiron::cli {

const std::string& Flags::Flag::text() const {
  if (!value || value->empty()) throw UsageError(fmt::format("{0} needs a value; write {0}=VALUE", name));
  return *value;
}

double Flags::Flag::number(double least) const {
  const std::string& given = text();
  try {
    if (const double parsed = parse_number(given); parsed >= least) return parsed;
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", name, error.what()));
  }
  throw UsageError(fmt::format("{} is below {}", word(), least));
}

int Flags::Flag::count(int least) const {
  const double parsed = number(least);
  if (parsed != std::floor(parsed) || parsed > INT_MAX)
    throw UsageError(fmt::format("{} is no count", word()));
  return static_cast<int>(parsed);
}

Flags::Flags(const std::vector<std::string>& words, bool spaces) {
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    if (word.starts_with('-')) {
      flags_.push_back({word.substr(0, equals),
                        equals != std::string::npos ? std::optional(word.substr(equals + 1)) : std::nullopt});
    } else if (spaces && !flags_.empty() && !flags_.back().value) {
      flags_.back().value = word;
    } else {
      throw UsageError(fmt::format("'{}' is not a flag; write --flag=value", word));
    }
  }
}

std::vector<Flags::Flag> Flags::take_all(std::initializer_list<std::string_view> names) {
  const auto taken =
      std::ranges::stable_partition(flags_, [&](const Flag& flag) { return !contains(names, flag.name); });
  std::vector<Flag> result(taken.begin(), taken.end());
  flags_.erase(taken.begin(), taken.end());
  return result;
}

std::optional<Flags::Flag> Flags::take(std::initializer_list<std::string_view> names) {
  const std::vector<Flag> all = take_all(names);
  return all.empty() ? std::nullopt : std::optional(all.back());
}

bool Flags::take_switch(std::string_view name) {
  const std::optional<Flag> flag = take({name});
  if (flag && flag->value) throw UsageError(fmt::format("{} takes no value", name));
  return flag.has_value();
}

std::string Flags::take_text(std::initializer_list<std::string_view> names) {
  const std::optional<Flag> flag = take(names);
  return flag ? flag->text() : "";
}

}  // namespace castiron::cli
