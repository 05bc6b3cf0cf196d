// Kinds of options that several groups of flags use.
#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "castiron/compiler.h"

namespace castiron::cli {

inline std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1)) {
    parts.push_back(text.substr(0, end));
  }
  parts.push_back(text);
  return parts;
}

/// Splits NAME=VALUE at the last `=`, since a model's names may hold any character.
inline std::pair<std::string, std::string> split_binding(const std::string& text, std::string_view form) {
  const size_t place = text.rfind('=');
  if (place == std::string::npos || place == 0 || place + 1 == text.size()) {
    throw CLI::ValidationError(fmt::format("expected {}, but got '{}'", form, text));
  }
  return {text.substr(0, place), text.substr(place + 1)};
}

/// An option that takes one word each time it is given. CLI11's own lists would split "[a,b]".
inline CLI::Option* add_repeatable(CLI::App& app, const std::string& flag, const std::string& form,
                                   const std::string& help, const std::function<void(std::string)>& take) {
  return app.add_option(flag)->description(help)->type_name(form)->take_all()->each(take);
}

template <class T>
CLI::Option* add_list(CLI::App& app, const std::string& flag, const std::string& form,
                      const std::string& help, std::vector<T>& list) {
  return add_repeatable(app, flag, form, help, [&list](const std::string& word) { list.emplace_back(word); });
}

inline void add_count(CLI::App& app, const std::string& flag, const std::string& help, int& count, int most) {
  app.add_option(flag, count, help)
      ->type_name("N")
      ->check(CLI::Range(0, most).description(""))
      ->capture_default_str();
}

/// --precision, and the flags that refine it.
void add_precision_options(CLI::App& app, CompileOptions& options);

}  // namespace castiron::cli
