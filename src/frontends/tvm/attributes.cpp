#include <charconv>

#include "base/error.h"
#include "frontends/tvm/json_graph.h"

namespace castiron::tvm {
namespace {

template <class T>
T parse_number(const std::string& name, std::string_view text, std::string_view what) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end())
    fail_invalid("the attribute '{}' holds '{}' where {} is needed", name, text, what);
  return value;
}

}  // namespace

std::string Attributes::text(const std::string& name, std::optional<std::string> fallback) const {
  if (!has(name) && fallback) return *std::move(fallback);
  if (!has(name)) fail_invalid("it lacks the attribute '{}'", name);
  read_.add_attribute(name);
  const std::vector<std::string>& items = items_.at(name);
  if (items.size() > 1) fail_invalid("the attribute '{}' has {} values, not one", name, items.size());
  return items[0];
}

int64_t Attributes::integer(const std::string& name, std::optional<int64_t> fallback) const {
  return !has(name) && fallback ? *fallback : parse_number<int64_t>(name, text(name), "a whole number");
}

double Attributes::real(const std::string& name, std::optional<double> fallback) const {
  return !has(name) && fallback ? *fallback : parse_number<double>(name, text(name), "a number");
}

std::vector<int64_t> Attributes::integers(const std::string& name) const {
  std::vector<int64_t> values;
  if (!has(name)) return values;
  read_.add_attribute(name);
  for (const std::string& item : items_.at(name))
    values.push_back(parse_number<int64_t>(name, item, "a whole number"));
  return values;
}

std::vector<int64_t> Attributes::integers(const std::string& name, size_t count,
                                          std::optional<int64_t> fallback) const {
  std::vector<int64_t> values = integers(name);
  if (values.size() <= 1 && values.size() != count) values.assign(count, integer(name, fallback));
  if (values.size() != count)
    fail_invalid("the attribute '{}' has {} values where {} are needed", name, values.size(), count);
  return values;
}

void Attributes::check_all_read(std::string_view op, std::span<const HarmlessAttributes> harmless) const {
  for (const auto& [name, items] : items_) {
    if (!items.empty()) read_.check_attribute(op, name, harmless);
  }
}

}  // namespace castiron::tvm
