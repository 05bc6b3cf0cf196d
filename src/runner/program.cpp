#include "runner/program.h"

#include <system_error>

#include "base/destinations.h"
#include "base/error.h"
#include "base/npy.h"
#include "base/options/exit_status.h"
#include "base/options/spelling.h"
#include "base/options/words.h"
#include "base/statistics.h"
#include "base/system.h"
#include "base/tensor_summary.h"
#include "base/text.h"
#include "runner/arguments.h"
#include "runner/session.h"
#include "runner/timing.h"

namespace castiron::runner {
namespace {

using NamedTensors = std::map<std::string, Tensor>;

void print_result(std::string_view text) {
  if (!write_to(StandardStream::kOutput, text))
    fail_invalid("cannot write to standard output: {}", last_system_error());
}

void print_note(const std::string& line) { write_to(StandardStream::kError, line + "\n"); }

/// Refuses, before any work, a fetch that cannot be written or that would replace a file that is read.
void check_files(const Request& request) {
  Destinations destinations;
  for (const auto& [name, path] : request.fetches) destinations.add(path, fmt::format("output '{}'", name));
  destinations.protect(path_of(request.plan), "the plan");
  for (const auto& [name, path] : request.feeds) destinations.protect(path, "a feed");
  for (const std::filesystem::path& path : request.plugins) destinations.protect(path, "a plugin");
}

/// The input's own name for an alias, such as "x" for TensorFlow's "x:0". Any other name stays as it is.
std::string own_name(std::span<const castiron_port> inputs, const std::string& name) {
  for (const castiron_port& input : inputs) {
    for (const char* const* alias = input.aliases; *alias != nullptr; ++alias) {
      if (name == *alias) return input.name;
    }
  }
  return name;
}

NamedTensors read_feeds(const Request& request, std::span<const castiron_port> inputs) {
  NamedTensors tensors;
  for (const auto& [name, path] : request.feeds) {
    const auto [entry, is_new] = tensors.emplace(own_name(inputs, name), NpyReader(path).read_all());
    if (!is_new)
      fail_invalid("the input '{}' is given twice, the second time by '{}'", entry->first, path.string());
  }
  return tensors;
}

/// Every name is looked up before a file is written, so a wrong one leaves all files as they were.
void write_outputs(const Request& request, Session& session) {
  NamedTensors outputs;
  for (const auto& [name, path] : request.fetches) outputs[name] = session.output(name);
  for (const auto& [name, path] : request.fetches) {
    AtomicFile file(path);
    write_npy(outputs.at(name), file);
    file.commit();
  }
}

void bench(const Request& request, Session& session, const NamedTensors& inputs) {
  constexpr size_t kFewestTimed = 3;
  time_runs(session, request.warm_up_seconds, 0);
  const std::vector<double> samples = time_runs(session, request.duration_seconds, kFewestTimed);
  const Statistics milliseconds = statistics_of(samples);
  std::string text = fmt::format("device      {}\n", session.device());
  for (const auto& [name, tensor] : inputs)
    text += fmt::format("input       {}: {}\n", name, shape_text(tensor.shape()));
  text += latency_text(milliseconds, samples.size());
  print_result(text + fmt::format("throughput  {:.1f} inferences/s\n", 1000 / milliseconds.mean));
}

/// The first run shows whether the inputs suit the model. The plan does not know how they relate, so
/// generated ones may not.
void run_first(Session& session, const NamedTensors& generated) try {
  session.run();
} catch (const Error& error) {
  if (error.kind() != Error::Kind::kInvalid || generated.empty()) throw;
  fail_invalid("{}\nThese inputs were generated; if they do not suit the model, give them with --feed: {}",
               error.what(), join(generated, ", ", [](const auto& input) {
                 return fmt::format("'{}' {}", input.first, shape_text(input.second.shape()));
               }));
}

void run(const Request& request) {
  check_files(request);
  Session session(request.plan, request.engine_options);
  // A semicolon introduces the parts of the plan that were passed over.
  if (session.choice().find(';') != std::string::npos) print_note(session.choice());
  NamedTensors inputs = read_feeds(request, session.inputs());
  NamedTensors generated;
  for (const castiron_port& input : session.inputs()) {
    if (request.bench && !inputs.contains(input.name)) generated[input.name] = sample_input(input);
  }
  inputs.insert(generated.begin(), generated.end());
  for (const auto& [name, tensor] : inputs) session.set_input(name, tensor);
  run_first(session, generated);
  write_outputs(request, session);
  if (request.bench) {
    bench(request, session, inputs);
  } else if (request.fetches.empty()) {
    for (const castiron_port& output : session.outputs())
      print_result(tensor_summary(output.name, session.output(output.name)));
  }
}

}  // namespace

int execute(std::span<const std::string> words) try {
  set_default_caller(Caller::kCommandLine);
  const Request request = parse_arguments(words);
  switch (request.action) {
    case Request::Action::kHelp: print_result(help_text()); break;
    case Request::Action::kVersion:
      print_result("castiron-run " CASTIRON_VERSION " for " CASTIRON_SYSTEM "\n");
      break;
    case Request::Action::kRun: run(request); break;
  }
  return kDone;
} catch (const std::exception& error) {
  const auto [status, message] = failure_of(error);
  print_note("error: " + message);
  if (status == kBug) print_note("This is a bug in Castiron. Please report it.");
  return status;
}

}  // namespace castiron::runner
