// From a request's file to a plan or an engine.
#pragma once

#include "cli/arguments.h"

namespace castiron::cli {

/// Anything that does not start as a plan is left to the importer, which explains what is wrong with it.
bool is_plan(const std::filesystem::path& path);

/// The plan that the request names, or none if it names a model.
std::optional<Plan> load_if_plan(const Request& request);

/// Reads or maps the plan that the request names, and gives it the request's weights.
Plan open_plan(const Request& request);

/// The request's options, with notes, progress and dumps of graphs. Inputs that --shape does not name have
/// the shapes of their feeds.
CompileOptions options_of(const Request& request, const Feeds& feeds = Feeds({}));

/// The user's values for the engine's inputs and states.
NamedTensors read_feeds(const Feeds& feeds, const Engine& engine);

/// The engine's inputs, and states that need a value. On a finished plan, --shape says at which shapes to
/// generate them.
std::vector<TensorInfo> inputs_to_generate(const Request& request, const Engine& engine);

struct Loaded {
  Plan plan;
  EngineOptions options;
  Engine engine{plan, options};
};

Loaded load(const Request& request, const Feeds& feeds);

}  // namespace castiron::cli
