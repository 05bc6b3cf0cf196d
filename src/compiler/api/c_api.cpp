
#include "compiler/build_files.h"
#include "runtime/c_plan.h"
#include "runtime/c_status.h"

using castiron::as_status;

struct castiron_options {
  castiron::CompileOptions options;
};

namespace {

castiron::CompileOptions or_defaults(const castiron_options* options) {
  return options != nullptr ? options->options : castiron::CompileOptions();
}

std::optional<castiron::SampleBatch> next_batch(castiron_sample_function function, void* user, size_t index,
                                                const std::vector<castiron::TensorInfo>& inputs) {
  std::vector<const char*> names;
  for (const castiron::TensorInfo& input : inputs) names.push_back(input.name.c_str());
  std::vector<castiron_view> views(inputs.size(), castiron_view{.dtype = -1});
  if (function(user, index, names.size(), names.data(), views.data()) == 0) return std::nullopt;
  castiron::SampleBatch batch{.origin = "batch " + std::to_string(index) + " of the samples"};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const castiron::TensorView view = castiron::checked_view(views[i], names[i]);
    const castiron::Tensor given(view.dtype, {view.shape.begin(), view.shape.end()},
                                 const_cast<void*>(view.data));
    if (view.memory != castiron::Memory::kHost || (view.data == nullptr && given.size() > 0))
      castiron::fail_invalid("the samples for input '{}' are not in host memory; copy them there", names[i]);
    batch.inputs[names[i]] = given.owned();
  }
  return batch;
}

// Makes `member` of the options the wrapper of a C function, or empty if that is null.
template <class Function, class Wrapper>
castiron_status set_callback(castiron_options* options, Function castiron::CompileOptions::* member,
                             bool is_null, Wrapper wrapper) {
  return as_status({options}, [&] { options->options.*member = is_null ? Function() : Function(wrapper); });
}

}  // namespace

castiron_status castiron_options_create(castiron_options** options) {
  return as_status({static_cast<void*>(options)}, [&] { *options = new castiron_options; });
}

void castiron_options_free(castiron_options* options) { delete options; }

castiron_status castiron_options_set(castiron_options* options, const char* key, const char* value) {
  return as_status({options, key, value}, [&] { castiron::set_option(options->options, key, value); });
}

castiron_status castiron_options_add_shape(castiron_options* options, const char* input, int32_t rank,
                                           const int64_t* min, const int64_t* opt, const int64_t* max) {
  return as_status({options, input, min, opt, max}, [&] {
    if (rank < 0) castiron::fail_invalid("the rank of input '{}' is negative", input);
    options->options.shapes.push_back({input, {min, min + rank}, {opt, opt + rank}, {max, max + rank}});
  });
}

castiron_status castiron_options_on_note(castiron_options* options, castiron_note_function function,
                                         void* user) {
  return set_callback(options, &castiron::CompileOptions::on_note, function == nullptr,
                      [=](const std::string& note) { function(user, note.c_str()); });
}

castiron_status castiron_options_on_progress(castiron_options* options, castiron_progress_function function,
                                             void* user) {
  return set_callback(options, &castiron::CompileOptions::on_progress, function == nullptr,
                      [=](const castiron::Progress& progress) {
                        function(user, progress.phase.c_str(), progress.done, progress.total);
                      });
}

castiron_status castiron_options_should_cancel(castiron_options* options, castiron_cancel_function function,
                                               void* user) {
  return set_callback(options, &castiron::CompileOptions::should_cancel, function == nullptr,
                      [=] { return function(user) != 0; });
}

castiron_status castiron_options_set_samples(castiron_options* options, castiron_sample_function function,
                                             void* user) {
  return set_callback(
      options, &castiron::CompileOptions::samples, function == nullptr,
      [=](size_t index, const auto& inputs) { return next_batch(function, user, index, inputs); });
}

castiron_status castiron_build(const char* model, const castiron_options* options, castiron_plan** plan) {
  return as_status({model, static_cast<void*>(plan)},
                   [&] { *plan = new castiron_plan(castiron::compile(model, or_defaults(options))); });
}

castiron_status castiron_build_from_bytes(const void* model, size_t size, const castiron_options* options,
                                          castiron_plan** plan) {
  return as_status({model, static_cast<void*>(plan)}, [&] {
    *plan = new castiron_plan(
        castiron::compile(std::span(static_cast<const std::byte*>(model), size), or_defaults(options)));
  });
}

castiron_status castiron_compile(const char* model, const castiron_options* options, const char* plan) {
  return as_status({model, plan}, [&] {
    const castiron::CompileOptions chosen = or_defaults(options);
    castiron::Destinations destinations;
    destinations.add(plan, "the plan");
    castiron::check_build_files(model, chosen, destinations);
    castiron::compile(model, chosen).save(plan);
  });
}
