#include <algorithm>
#include <deque>

#include "base/dtype.h"
#include "base/files.h"
#include "base/numeric.h"
#include "base/options/table.h"
#include "castiron/runtime.h"
#include "runtime/c_plan.h"
#include "runtime/c_status.h"

using castiron::as_status;
using castiron::path_of;

namespace {

thread_local std::string last_error;

castiron::OpenOptions open_options(const char* const* words) {
  castiron::OpenOptions options;
  for (; words != nullptr && words[0] != nullptr; words += 2) {
    if (words[1] == nullptr)
      castiron::fail_invalid("the option '{}' has no value; give one after it", words[0]);
    set_option(options, words[0], words[1]);
  }
  return options;
}

castiron::Allocator wrapped(const castiron_allocator& allocator) {
  using castiron::Memory;
  if (allocator.allocate == nullptr || allocator.free == nullptr)
    castiron::fail_invalid("the allocator lacks a function; give both");
  return {[=](size_t bytes, Memory memory) {
            return allocator.allocate(allocator.user, bytes, static_cast<castiron_memory>(memory));
          },
          [=](void* data, Memory memory) {
            allocator.free(allocator.user, data, static_cast<castiron_memory>(memory));
          }};
}

}  // namespace

castiron_status castiron::fail_with(castiron_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

castiron::TensorView castiron::checked_view(const castiron_view& view, std::string_view name) {
  if (view.dtype < 0 || view.dtype >= kDTypeCount || view.rank < 0 ||
      (view.rank > 0 && view.shape == nullptr))
    fail_invalid("the view of '{}' has no valid type or shape; fill in all its fields", name);
  return {static_cast<DType>(view.dtype),
          {view.shape, static_cast<size_t>(view.rank)},
          view.data,
          static_cast<Memory>(view.memory)};
}

struct castiron_engine {
  castiron::Engine engine;
  std::deque<std::vector<int64_t>> extents;
  std::deque<std::vector<const char*>> aliases;
  std::vector<castiron_port> inputs = describe(engine.all_inputs());
  std::vector<castiron_port> outputs = describe(engine.outputs());
  std::vector<castiron_port> states = describe({engine.states().begin(), engine.states().end()});

  std::vector<castiron_port> describe(const std::vector<castiron::TensorInfo>& infos) {
    std::vector<castiron_port> ports;
    for (const castiron::TensorInfo& info : infos) {
      const int rank = castiron::count_of(info.axes);
      std::vector<int64_t>& all = extents.emplace_back();
      for (const castiron::Axis& axis : info.axes) all.push_back(axis.min);
      for (const castiron::Axis& axis : info.axes) all.push_back(axis.opt);
      for (const castiron::Axis& axis : info.axes) all.push_back(axis.max.value_or(-1));
      std::vector<const char*>& names = aliases.emplace_back();
      for (const std::string& alias : info.aliases) names.push_back(alias.c_str());
      names.push_back(nullptr);
      ports.push_back({info.name.c_str(), static_cast<int32_t>(info.dtype), rank, all.data(),
                       all.data() + rank, all.data() + 2 * rank, names.data(), info.is_optional ? 1 : 0});
    }
    return ports;
  }
};

castiron::Engine& castiron::engine_of(castiron_engine& engine) { return engine.engine; }

struct castiron_context {
  castiron::Context context;
};

const char* castiron_last_error() { return last_error.c_str(); }

castiron_status castiron_plan_load(const char* path, castiron_plan** plan) {
  return as_status({path, static_cast<void*>(plan)},
                   [&] { *plan = new castiron_plan(castiron::Plan::load(path_of(path))); });
}

castiron_status castiron_plan_from_bytes(const void* data, size_t size, castiron_plan** plan) {
  return as_status({data, static_cast<void*>(plan)}, [&] {
    *plan = new castiron_plan(castiron::Plan::from_bytes({static_cast<const std::byte*>(data), size}));
  });
}

void castiron_plan_free(castiron_plan* plan) { delete plan; }

castiron_status castiron_plan_save(const castiron_plan* plan, const char* path) {
  return as_status({plan, path}, [&] { plan->plan.save(path_of(path)); });
}

castiron_status castiron_plan_to_bytes(const castiron_plan* plan, void* data, size_t capacity) {
  return as_status({plan, data}, [&] { plan->plan.to_bytes({static_cast<std::byte*>(data), capacity}); });
}

size_t castiron_plan_size(const castiron_plan* plan) { return plan->plan.byte_size(); }

const char* const* castiron_plan_options(const castiron_plan* plan) { return plan->words.data(); }

castiron_status castiron_engine_load(const char* plan, const char* device, int32_t threads,
                                     const char* const* plugins, castiron_engine** engine) {
  return as_status({plan, device, static_cast<void*>(engine)}, [&] {
    castiron::EngineOptions options{device, threads};
    for (; plugins != nullptr && *plugins != nullptr; ++plugins) options.plugins.push_back(path_of(*plugins));
    *engine = new castiron_engine{castiron::Engine(castiron::Plan::load(path_of(plan)), options)};
  });
}

castiron_status castiron_engine_open(const char* plan, const char* const* options, castiron_engine** engine) {
  return as_status({plan, static_cast<void*>(engine)}, [&] {
    const castiron::OpenOptions given = open_options(options);
    *engine = new castiron_engine{castiron::Engine(
        given.map ? castiron::Plan::map(path_of(plan)) : castiron::Plan::load(path_of(plan)), given.engine)};
  });
}

castiron_status castiron_engine_create(const castiron_plan* plan, const char* const* options,
                                       const castiron_allocator* allocator, castiron_engine** engine) {
  return as_status({plan, static_cast<void*>(engine)}, [&] {
    castiron::OpenOptions given = open_options(options);
    if (given.map)
      castiron::fail_invalid("--map is for a plan's file; leave it out, or call castiron_engine_open()");
    if (allocator != nullptr) given.engine.allocator = wrapped(*allocator);
    *engine = new castiron_engine{castiron::Engine(plan->plan, given.engine)};
  });
}

void castiron_engine_free(castiron_engine* engine) { delete engine; }

const char* castiron_engine_device(const castiron_engine* engine) {
  return engine->engine.device_name().c_str();
}

const char* castiron_engine_choice(const castiron_engine* engine) { return engine->engine.choice().c_str(); }

const castiron_port* castiron_engine_input(const castiron_engine* engine, size_t index) {
  return index < engine->engine.inputs().size() ? &engine->inputs[index] : nullptr;
}

const castiron_port* castiron_engine_defaulted_input(const castiron_engine* engine, size_t index) {
  const std::span defaulted = std::span(engine->inputs).subspan(engine->engine.inputs().size());
  return index < defaulted.size() ? &defaulted[index] : nullptr;
}

const castiron_port* castiron_engine_output(const castiron_engine* engine, size_t index) {
  return index < engine->outputs.size() ? &engine->outputs[index] : nullptr;
}

const castiron_port* castiron_engine_state(const castiron_engine* engine, size_t index) {
  return index < engine->states.size() ? &engine->states[index] : nullptr;
}

castiron_status castiron_context_create(const castiron_engine* engine, castiron_context** context) {
  return as_status({engine, static_cast<void*>(context)},
                   [&] { *context = new castiron_context{castiron::Context(engine->engine)}; });
}

void castiron_context_free(castiron_context* context) { delete context; }

castiron_status castiron_set_input(castiron_context* context, const char* name, const castiron_view* input) {
  return as_status({context, name, input},
                   [&] { context->context.set_input(name, castiron::checked_view(*input, name)); });
}

castiron_status castiron_unset_input(castiron_context* context, const char* name) {
  return as_status({context, name}, [&] { context->context.unset_input(name); });
}

castiron_status castiron_set_output(castiron_context* context, const char* name, void* data, size_t capacity,
                                    castiron_memory memory) {
  return as_status({context, name}, [&] {
    context->context.set_output(name, data, capacity, static_cast<castiron::Memory>(memory));
  });
}

castiron_status castiron_get_workspace_bytes(castiron_context* context, size_t* bytes) {
  return as_status({context, bytes}, [&] { *bytes = context->context.workspace_bytes(); });
}

castiron_status castiron_set_workspace(castiron_context* context, void* data, size_t capacity) {
  return as_status({context}, [&] { context->context.set_workspace(data, capacity); });
}

castiron_status castiron_enqueue(castiron_context* context, void* stream) {
  return as_status({context}, [&] { context->context.enqueue(stream); });
}

castiron_status castiron_synchronize(castiron_context* context) {
  return as_status({context}, [&] { context->context.synchronize(); });
}

castiron_status castiron_get_output(const castiron_context* context, const char* name,
                                    castiron_view* output) {
  return as_status({context, name, output}, [&] {
    const castiron::TensorView view = context->context.output(name);
    *output = {static_cast<int32_t>(view.dtype), castiron::count_of(view.shape), view.shape.data(), view.data,
               static_cast<castiron_memory>(view.memory)};
  });
}

castiron_status castiron_copy_output(castiron_context* context, const char* name, void* data,
                                     size_t capacity) {
  return as_status({context, name}, [&] {
    context->context.copy_output(name, {static_cast<std::byte*>(data), data != nullptr ? capacity : 0});
  });
}

castiron_status castiron_reset_state(castiron_context* context) {
  return as_status({context}, [&] { context->context.reset_state(); });
}

castiron_status castiron_get_state_shape(castiron_context* context, const char* name, int64_t* shape) {
  return as_status({context, name, shape},
                   [&] { std::ranges::copy(context->context.state_shape(name), shape); });
}

castiron_status castiron_read_state(castiron_context* context, const char* name, void* data,
                                    size_t capacity) {
  return as_status({context, name}, [&] {
    const castiron::Tensor value = context->context.read_state(name);
    const size_t room = data != nullptr ? capacity : 0;
    if (value.byte_size() > room) {
      castiron::fail_invalid("state '{}' takes {} bytes, but the buffer holds {}; give a larger one", name,
                             value.byte_size(), room);
    }
    std::copy_n(value.data(), value.byte_size(), static_cast<std::byte*>(data));
  });
}

castiron_status castiron_write_state(castiron_context* context, const char* name,
                                     const castiron_view* value) {
  return as_status({context, name, value},
                   [&] { context->context.write_state(name, castiron::checked_view(*value, name)); });
}

castiron_status castiron_copy_state(castiron_context* context, castiron_context* source) {
  return as_status({context, source}, [&] { context->context.copy_state_from(source->context); });
}

castiron_status castiron_truncate_state(castiron_context* context, int64_t length) {
  return as_status({context}, [&] { context->context.truncate_state(length); });
}

castiron_status castiron_reorder_state(castiron_context* context, const int64_t* rows, size_t count,
                                       int32_t axis) {
  return as_status({context, rows}, [&] {
    context->context.reorder_state({rows, count}, axis == -1 ? std::nullopt : std::optional<int>(axis));
  });
}
