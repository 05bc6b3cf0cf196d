#include "base/options/spelling.h"

#include <fmt/core.h>

#include <atomic>
#include <cctype>
#include <iomanip>
#include <sstream>
#include <utility>

#include "base/options/table.h"
#include "base/text.h"

namespace castiron {
namespace {

std::atomic<Caller> default_caller = Caller::kCpp;
thread_local std::optional<Caller> thread_caller;

std::string spelled_in_cpp(const Option& option, std::string_view value) {
  std::string member = fmt::format("options.{}", option.member);
  if (option.kind == Option::Kind::kNegation) return member + " = false";
  if (value.empty()) return member;
  if (value == "{}") return member + " = {}";
  if (option.is_repeatable()) return fmt::format(R"("{}" in {})", value, member);
  if (option.key == "precision")
    return fmt::format("{} = Precision::k{:c}{}", member, std::toupper(value.front()), value.substr(1));
  return fmt::format(R"({} = "{}")", member, value);
}

// `value` may be empty, or the `{}` of a number.
std::string spelled(const Option& option, std::string_view value) {
  const bool negates = option.kind == Option::Kind::kNegation;
  switch (current_caller()) {
    case Caller::kCommandLine: return fmt::format("--{}{}{}", option.key, value.empty() ? "" : " ", value);
    case Caller::kC:
      if (option.kind == Option::Kind::kSamples) return "castiron_options_set_samples()";
      return value.empty() ? fmt::format(R"(the option "{}")", option.key)
                           : fmt::format(R"(the option "{}" as "{}")", option.key, value);
    case Caller::kPython:
      if (negates || value.empty() || value == "{}")
        return fmt::format("{}={}", option.keyword, negates ? "False" : value);
      return fmt::format(R"({}={}"{}"{})", option.keyword, option.is_repeatable() ? "[" : "", value,
                         option.is_repeatable() ? "]" : "");
    case Caller::kCpp: break;
  }
  return spelled_in_cpp(option, value);
}

// The length of the run of `letters` that `text` begins with, less any punctuation at its end.
size_t word_length(std::string_view text, std::string_view letters) {
  return text.substr(0, text.find_first_not_of(letters)).find_last_not_of(",-") + 1;
}

// A control character would act on the terminal, and a wildcard matches it just as well.
std::string quoted_for_shell(std::string_view text) {
  std::string quoted = "'";
  for (const char c : text) {
    const bool is_control = static_cast<unsigned char>(c) < ' ' || c == '\x7f';
    quoted += c == '\'' ? std::string("'\\''") : std::string(1, is_control ? '?' : c);
  }
  return quoted + "'";
}

}  // namespace

void set_default_caller(Caller caller) { default_caller = caller; }

Caller current_caller() { return thread_caller.value_or(default_caller.load()); }

CallerScope::CallerScope(Caller caller) : outer_(std::exchange(thread_caller, caller)) {}

CallerScope::~CallerScope() { thread_caller = outer_; }

std::string spelled(std::string_view text) {
  std::string result;
  for (size_t dashes = 0; (dashes = text.find("--")) != std::string_view::npos;) {
    result += text.substr(0, dashes);
    text.remove_prefix(dashes + 2);
    const Option* option = find_option(text.substr(0, word_length(text, "abcdefghijklmnopqrstuvwxyz-")));
    if (option == nullptr) {
      result += "--";
      continue;
    }
    text.remove_prefix(option->key.size());
    std::string_view value;
    if (text.starts_with('=')) {
      value = text.substr(1, word_length(text.substr(1), "abcdefghijklmnopqrstuvwxyz0123456789_,{}"));
      text.remove_prefix(1 + value.size());
    }
    result += spelled(*option, value);
  }
  return result.append(text);
}

std::string as_options(std::string_view flag,
                       std::span<const std::pair<std::string, std::string_view>> overrides) {
  if (current_caller() != Caller::kCommandLine) {
    const auto entry = [](const auto& layer) {
      std::ostringstream pattern;
      pattern << std::quoted(layer.first);
      return fmt::format(R"({}: "{}")", pattern.str(), layer.second);
    };
    return fmt::format("  {}{}{{{}}}", spelled(flag), current_caller() == Caller::kPython ? "" : ": ",
                       join(overrides, ", ", entry));
  }
  return join(overrides, " \\\n", [&](const auto& layer) {
    // Without the equals sign, a name that starts with a dash would read as a flag.
    return fmt::format("  {}{}{}", flag, layer.first.starts_with('-') ? '=' : ' ',
                       quoted_for_shell(fmt::format("{}={}", layer.first, layer.second)));
  });
}

}  // namespace castiron
