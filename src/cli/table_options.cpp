// The flags that the option table defines.
#include "base/options/table.h"
#include "cli/options.h"

namespace castiron::cli {
namespace {

CLI::Option* add(CLI::App& app, const Option& option, const std::function<void(std::string)>& take) {
  const std::string flag = fmt::format("--{}", option.key);
  const std::string form(option.form);
  const std::string help(option.help);
  if (option.is_switch()) return app.add_flag_callback(flag, [take] { take("true"); }, help);
  if (option.kind == Option::Kind::kValue) return add_word(app, flag, form, help, take);
  return add_repeatable(app, flag, form, help + " (repeatable)", take);
}

void add_for_building(CLI::App& app, Request& request, const Option& option) {
  CLI::Option* added = add(app, option, [&request, &option](const std::string& word) {
    option.kind == Option::Kind::kSamples ? request.samples.sources.push_back(word)
                                          : option.set(request.compile, word);
  });
  // What loading takes too applies to a finished plan.
  if (option.set_for_loading == nullptr) added->group(kModelGroup);
  const std::vector<std::string> defaults =
      option.get != nullptr ? option.get({}) : std::vector<std::string>();
  if (!option.is_switch() && !defaults.empty()) added->default_str(defaults[0]);
}

}  // namespace

void add_import_options(CLI::App& app, Request& request) {
  for (const Option& option : option_table()) {
    if (option.stage == Option::Stage::kImport) add_for_building(app, request, option);
  }
}

void add_compile_options(CLI::App& app, Request& request) {
  for (const Option& option : option_table()) {
    if (option.is_for_building()) add_for_building(app, request, option);
  }
  add_image_options(app, request);
}

void add_building_option(CLI::App& app, Request& request, std::string_view key) {
  add_for_building(app, request, *find_option(key));
}

void add_loading_option(CLI::App& app, Request& request, std::string_view key) {
  const Option& option = *find_option(key);
  add(app, option,
      [&request, &option](const std::string& word) { option.set_for_loading(request.loading, word); });
}

}  // namespace castiron::cli
