// Every option of building and of loading a plan, once. The command line, C, C++ and Python are all driven by
// this table, and so are a plan's record of its options and the names in messages.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "castiron/compiler.h"

namespace castiron {

/// What loading a plan's file takes.
struct OpenOptions {
  EngineOptions engine;
  bool map = false;
};

struct Option {
  enum class Kind : uint8_t {
    kValue,
    kList,      ///< It may be repeated.
    kBindings,  ///< It may be repeated, and each value is NAME=VALUE. Python takes a dict.
    kSwitch,    ///< The flag takes no value.
    kNegation,  ///< The same, but the member and the keyword say the opposite of the flag.
    kSamples,   ///< It is no text. Each interface has its own way to give it.
  };
  /// The earliest work that it matters to. Commands that stop after an import take only the first.
  enum class Stage : uint8_t { kImport, kBuild };

  /// The flag without its dashes, and the key in C.
  std::string_view key;
  /// Its name in Python, and the member of CompileOptions or EngineOptions in C++.
  std::string_view keyword, member;
  Kind kind = Kind::kValue;
  Stage stage = Stage::kBuild;
  /// For the command line's help.
  std::string_view form, help;

  /// Null unless it is an option of building. Throws a UsageError.
  void (*set)(CompileOptions&, std::string_view) = nullptr;
  /// The values that would set it as it is. Null for paths, which a plan must not give away.
  std::vector<std::string> (*get)(const CompileOptions&) = nullptr;
  /// Null unless it is an option of loading.
  void (*set_for_loading)(OpenOptions&, std::string_view) = nullptr;

  bool is_repeatable() const { return kind == Kind::kList || kind == Kind::kBindings; }
  bool is_switch() const { return kind == Kind::kSwitch || kind == Kind::kNegation; }
  bool is_for_building() const { return set != nullptr || kind == Kind::kSamples; }
};

std::span<const Option> option_table();

/// Null if there is none.
const Option* find_option(std::string_view key);

/// What set_option() of compiler.h does, and the same for loading.
void set_build_option(CompileOptions& options, std::string_view key, std::string_view value);
void set_option(OpenOptions& options, std::string_view key, std::string_view value);

/// The keys and values of the options that are not at their defaults, and that a plan may record.
std::vector<std::pair<std::string, std::string>> changed_options(const CompileOptions& options);

}  // namespace castiron
