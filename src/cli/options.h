// Kinds of options that several groups of flags use.
#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "cli/words.h"

namespace castiron::cli {

/// Splits NAME=VALUE at the last `=`, since a model's names may hold any character.
inline std::pair<std::string, std::string> split_binding(const std::string& text, std::string_view form) {
  const size_t place = text.rfind('=');
  if (place == std::string::npos || place == 0 || place + 1 == text.size()) {
    throw CLI::ValidationError(fmt::format("expected {}, but got '{}'", form, text));
  }
  return {text.substr(0, place), text.substr(place + 1)};
}

/// Lets CLI11 put the flag before the message of an error.
inline std::function<void(std::string)> checked(const std::function<void(std::string)>& take) {
  return [take](std::string word) {
    try {
      take(std::move(word));
    } catch (const std::runtime_error& error) {
      throw CLI::ValidationError(error.what());
    }
  };
}

inline CLI::Option* add_word(CLI::App& app, const std::string& flag, const std::string& form,
                             const std::string& help, const std::function<void(std::string)>& take) {
  return app.add_option(flag)->description(help)->type_name(form)->each(checked(take));
}

/// An option that takes one word each time it is given. CLI11's own lists would split "[a,b]".
inline CLI::Option* add_repeatable(CLI::App& app, const std::string& flag, const std::string& form,
                                   const std::string& help, const std::function<void(std::string)>& take) {
  return add_word(app, flag, form, help, take)->take_all();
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

/// The options of this group mean nothing for a finished plan.
inline constexpr const char* kModelGroup = "Options for a model";

void add_import_options(CLI::App& app, CompileOptions& options);
/// Those and all others that shape a plan.
void add_compile_options(CLI::App& app, Request& request);
/// --precision, and the flags that refine it.
void add_precision_options(CLI::App& app, Request& request);

}  // namespace castiron::cli
