// Kinds of options that several groups of flags use.
#pragma once

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include <string>
#include <vector>

#include "base/options/words.h"
#include "cli/arguments.h"

namespace castiron::cli {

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

inline void add_count(CLI::App& app, const std::string& flag, const std::string& help, int& count, int most) {
  app.add_option(flag, count, help)
      ->type_name("N")
      ->check(CLI::Range(0, most).description(""))
      ->capture_default_str();
}

/// The options of this group mean nothing for a finished plan.
inline constexpr const char* kModelGroup = "Options for a model";
inline constexpr const char* kImageGroup = "Options for pictures";

/// The options of the option table that an import takes, or all those of building.
void add_import_options(CLI::App& app, Request& request);
void add_compile_options(CLI::App& app, Request& request);
/// One of its options for building.
void add_building_option(CLI::App& app, Request& request, std::string_view key);
/// One of its options that are only for loading.
void add_loading_option(CLI::App& app, Request& request, std::string_view key);

/// How pictures become inputs.
void add_image_options(CLI::App& app, Request& request);

}  // namespace castiron::cli
