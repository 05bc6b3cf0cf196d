#include "cli/request_files.h"

#include "base/error.h"
#include "base/numeric.h"
#include "compiler/build_files.h"
#include "frontends/weight_files/peft.h"

namespace castiron::cli {
namespace {

namespace fs = std::filesystem;

Destinations outputs_of(const Request& request) {
  Destinations destinations;
  if (request.command == Command::kBuild || request.command == Command::kRefit)
    destinations.add(request.destination, "the plan");
  if (contains(std::array{Command::kSimplify, Command::kExtract, Command::kReduce}, request.command))
    destinations.add(request.destination, "the new model");
  if (!request.report.empty()) destinations.add(request.report, "the report");
  for (const auto& [name, path] : request.fetches) destinations.add(path, fmt::format("output '{}'", name));

  return destinations;
}

}  // namespace

void check_files(const Request& request) {
  const Destinations destinations = check_build_files(request.source, request.compile, outputs_of(request));
  if (!destinations.replaces_any()) return;
  protect_model(destinations, request.model);
  for (const fs::path& file : request.weight_files) protect_model(destinations, file);
  if (!request.lora.empty()) {
    const AdapterFiles adapter(request.lora);
    destinations.protect(adapter.tensors, "the LoRA");
    destinations.protect(adapter.config, "the LoRA's configuration");
  }
  protect_tensor_files(destinations, request.feeds, "a feed");
  protect_tensor_files(destinations, request.expected, "an expected output");
  for (const fs::path& file : list_sample_files(request.samples)) destinations.protect(file, "a sample");
  destinations.protect(request.image, "the picture");
  destinations.protect(request.labels, "the labels file");
  for (const std::string& word : request.user_command) destinations.protect(word, "named by your command");
}

}  // namespace castiron::cli
