#include <charconv>

#include "compiler/api/option_words.h"
#include "compiler/build_files.h"
#include "runtime/c_status.h"

using castiron::as_status;

struct castiron_options {
  castiron::CompileOptions options;
};

namespace {

template <class Integer>
Integer parse_count(std::string_view key, std::string_view word) {
  Integer count = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), count);
  if (error != std::errc() || end != word.end() || count < 0)
    castiron::fail_invalid("the option '{}' takes a count, not '{}'", key, word);
  return count;
}

void set_option(castiron::CompileOptions& options, const std::string& key, const std::string& value) {
  const std::map<std::string, std::function<void()>> setters = {
      {"device", [&] { options.device = value; }},
      {"precision", [&] { options.precision = castiron::parse_precision(value); }},
      {"effort", [&] { options.effort = parse_count<int>(key, value); }},
      {"threads", [&] { options.threads = parse_count<int>(key, value); }},
      {"workspace", [&] { options.workspace = parse_count<int64_t>(key, value); }},
      {"calibration-cache", [&] { options.calibration.cache = value; }},
      {"signature", [&] { options.signature = value; }},
      {"target", [&] { options.targets.push_back(value); }},
      {"input", [&] { options.inputs.push_back(value); }},
      {"output", [&] { options.outputs.push_back(value); }},
      {"plugin", [&] { options.plugins.emplace_back(value); }},
      {"tactics", [&] { options.tactic_libraries.push_back(value); }},
  };
  if (!setters.contains(key))
    castiron::fail_invalid("there is no option '{}'; castiron/c_api.h lists them", key);
  setters.at(key)();
}

}  // namespace

castiron_status castiron_options_create(castiron_options** options) {
  return as_status({static_cast<void*>(options)}, [&] { *options = new castiron_options; });
}

void castiron_options_free(castiron_options* options) { delete options; }

castiron_status castiron_options_set(castiron_options* options, const char* key, const char* value) {
  return as_status({options, key, value}, [&] { set_option(options->options, key, value); });
}

castiron_status castiron_options_add_shape(castiron_options* options, const char* input, int32_t rank,
                                           const int64_t* min, const int64_t* opt, const int64_t* max) {
  return as_status({options, input, min, opt, max}, [&] {
    if (rank < 0) castiron::fail_invalid("the rank of input '{}' is negative", input);
    options->options.shapes.push_back({input, {min, min + rank}, {opt, opt + rank}, {max, max + rank}});
  });
}

castiron_status castiron_compile(const char* model, const castiron_options* options, const char* plan) {
  return as_status({model, plan}, [&] {
    const castiron::CompileOptions chosen =
        options != nullptr ? options->options : castiron::CompileOptions();
    castiron::Destinations destinations;
    destinations.add(plan, "the plan");
    castiron::check_build_files(model, chosen, destinations);
    castiron::compile(model, chosen).save(plan);
  });
}
