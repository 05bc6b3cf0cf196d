#include <charconv>
#include <deque>

#include "base/dtype.h"
#include "base/numeric.h"
#include "castiron/runtime.h"
#include "runtime/c_status.h"

using castiron::as_status;

namespace {

thread_local std::string last_error;

template <class Integer>
Integer number_of(std::string_view key, std::string_view text) {
  Integer number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end())
    castiron::fail_invalid("the option '{}' is '{}'; give a whole number from 0 on", key, text);
  return number;
}

struct OpenRequest {
  castiron::EngineOptions options;
  bool maps = false;

  void set(std::string_view key, std::string_view value) {
    if (key == "device") {
      options.device = value;
    } else if (key == "threads") {
      options.threads = number_of<int>(key, value);
    } else if (key == "seed") {
      options.seed = number_of<uint64_t>(key, value);
    } else if (key == "plugin") {
      options.plugins.emplace_back(value);
    } else if (key == "map" && (value == "true" || value == "false")) {
      maps = value == "true";
    } else {
      castiron::fail_invalid(
          "there is no option '{}' with the value '{}'; give device, threads, seed, plugin, or map as true "
          "or false",
          key, value);
    }
  }
};

}  // namespace

castiron_status castiron::fail_with(castiron_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

struct castiron_engine {
  castiron::Engine engine;
  std::deque<std::vector<int64_t>> extents;
  std::vector<castiron_port> inputs = describe(engine.inputs());
  std::vector<castiron_port> outputs = describe(engine.outputs());

  std::vector<castiron_port> describe(const std::vector<castiron::TensorInfo>& infos) {
    std::vector<castiron_port> ports;
    for (const castiron::TensorInfo& info : infos) {
      const int rank = castiron::count_of(info.axes);
      std::vector<int64_t>& all = extents.emplace_back();
      for (const castiron::Axis& axis : info.axes) all.push_back(axis.min);
      for (const castiron::Axis& axis : info.axes) all.push_back(axis.opt);
      for (const castiron::Axis& axis : info.axes) all.push_back(axis.max.value_or(-1));
      ports.push_back({info.name.c_str(), static_cast<int32_t>(info.dtype), rank, all.data(),
                       all.data() + rank, all.data() + 2 * rank});
    }
    return ports;
  }
};

struct castiron_context {
  castiron::Context context;
};

const char* castiron_last_error() { return last_error.c_str(); }

castiron_status castiron_engine_load(const char* plan, const char* device, int32_t threads,
                                     const char* const* plugins, castiron_engine** engine) {
  return as_status({plan, device, static_cast<void*>(engine)}, [&] {
    castiron::EngineOptions options{device, threads};
    for (; plugins != nullptr && *plugins != nullptr; ++plugins) options.plugins.emplace_back(*plugins);
    *engine = new castiron_engine{castiron::Engine(castiron::Plan::load(plan), options)};
  });
}

castiron_status castiron_engine_open(const char* plan, const char* const* options, castiron_engine** engine) {
  return as_status({plan, static_cast<void*>(engine)}, [&] {
    OpenRequest request;
    for (; options != nullptr && options[0] != nullptr; options += 2) {
      if (options[1] == nullptr)
        castiron::fail_invalid("the option '{}' has no value; give one after it", options[0]);
      request.set(options[0], options[1]);
    }
    *engine = new castiron_engine{castiron::Engine(
        request.maps ? castiron::Plan::map(plan) : castiron::Plan::load(plan), request.options)};
  });
}

void castiron_engine_free(castiron_engine* engine) { delete engine; }

const char* castiron_engine_device(const castiron_engine* engine) {
  return engine->engine.device_name().c_str();
}

const char* castiron_engine_choice(const castiron_engine* engine) { return engine->engine.choice().c_str(); }

const castiron_port* castiron_engine_input(const castiron_engine* engine, size_t index) {
  return index < engine->inputs.size() ? &engine->inputs[index] : nullptr;
}

const castiron_port* castiron_engine_output(const castiron_engine* engine, size_t index) {
  return index < engine->outputs.size() ? &engine->outputs[index] : nullptr;
}

castiron_status castiron_context_create(const castiron_engine* engine, castiron_context** context) {
  return as_status({engine, static_cast<void*>(context)},
                   [&] { *context = new castiron_context{castiron::Context(engine->engine)}; });
}

void castiron_context_free(castiron_context* context) { delete context; }

castiron_status castiron_set_input(castiron_context* context, const char* name, const castiron_view* input) {
  return as_status({context, name, input}, [&] {
    if (input->dtype < 0 || input->dtype >= castiron::kDTypeCount || input->rank < 0 ||
        (input->rank > 0 && input->shape == nullptr))
      castiron::fail_invalid("the view of input '{}' has no valid type or shape; fill in all its fields",
                             name);
    context->context.set_input(name, {static_cast<castiron::DType>(input->dtype),
                                      {input->shape, static_cast<size_t>(input->rank)},
                                      input->data,
                                      static_cast<castiron::Memory>(input->memory)});
  });
}

castiron_status castiron_set_output(castiron_context* context, const char* name, void* data, size_t capacity,
                                    castiron_memory memory) {
  return as_status({context, name}, [&] {
    context->context.set_output(name, data, capacity, static_cast<castiron::Memory>(memory));
  });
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
