/* The C interface. Later releases only add to it. It follows runtime.h and compiler.h, which say more.
 * Names and messages are UTF-8, and on Windows so are paths. */
#ifndef CASTIRON_C_API_H
#define CASTIRON_C_API_H

#include <stddef.h>
#include <stdint.h>

#include "castiron/dtypes.h"

#ifdef __cplusplus
extern "C" {
#endif

#ifndef _WIN32
#pragma GCC visibility push(default)
#endif
/* NOLINTBEGIN(modernize-use-using): this is C. */

typedef enum {
  CASTIRON_OK,
  CASTIRON_INVALID,     /* The model, data or request is wrong, or the machine cannot serve it. */
  CASTIRON_UNSUPPORTED, /* The request is valid, but Castiron cannot do it. */
  CASTIRON_INTERNAL,    /* A bug in Castiron. */
  CASTIRON_CANCELLED    /* The caller asked for the build to end. */
} castiron_status;

typedef enum { CASTIRON_HOST, CASTIRON_DEVICE } castiron_memory;

/* Any number of threads may use a plan or an engine. A context is for one at a time, and keeps its engine
 * alive. */
typedef struct castiron_plan castiron_plan;
typedef struct castiron_engine castiron_engine;
typedef struct castiron_context castiron_context;

/* A dense row-major array. */
typedef struct {
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  const void* data;
  castiron_memory memory;
} castiron_view;

/* An input or output. An axis is fixed where its bounds are equal; a `max` of -1 is no bound. */
typedef struct {
  const char* name;
  int32_t dtype;
  int32_t rank;
  const int64_t* min;
  const int64_t* opt;
  const int64_t* max;
  const char* const* aliases; /* Other names that it answers to, and then NULL. */
  int32_t is_optional;        /* Whether a run may leave the input out. */
} castiron_port;

/* The message of this thread's last failure, valid until its next. */
const char* castiron_last_error(void);

/* Both read all of the plan, so its file or memory may then change or go. */
castiron_status castiron_plan_load(const char* path, castiron_plan** plan);
castiron_status castiron_plan_from_bytes(const void* data, size_t size, castiron_plan** plan);
void castiron_plan_free(castiron_plan* plan);
castiron_status castiron_plan_save(const castiron_plan* plan, const char* path);
/* Writes castiron_plan_size() bytes. */
castiron_status castiron_plan_to_bytes(const castiron_plan* plan, void* data, size_t capacity);
size_t castiron_plan_size(const castiron_plan* plan);
/* The options that it was built with: keys and values in turn, and then NULL. They last as long as the plan.
 */
const char* const* castiron_plan_options(const castiron_plan* plan);

/* A weight of the model, as a refittable plan knows it. */
typedef struct {
  const char* name;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  int32_t is_fixed;   /* Whether only its present values are accepted. */
  int32_t is_missing; /* Whether the plan is stripped of it. */
} castiron_weight;

/* It lasts as long as the plan. Past the last weight there is NULL. */
const castiron_weight* castiron_plan_weight(const castiron_plan* plan, size_t index);
/* Makes a plan with `count` new weights, which it copies from host memory. */
castiron_status castiron_plan_refit(const castiron_plan* plan, const char* const* names,
                                    const castiron_view* values, size_t count, castiron_plan** refitted);

/* Memory for an engine's weights on a GPU, and for all that its contexts work in. */
typedef struct {
  void* (*allocate)(void* user, size_t bytes, castiron_memory memory);
  void (*free)(void* user, void* data, castiron_memory memory);
  void* user;
} castiron_allocator;

/* `device` is "auto", "cpu", "cuda" or "cuda:N", and 0 threads are every core. `plugins` is NULL, or a list
 * of paths that ends with NULL. */
castiron_status castiron_engine_load(const char* plan, const char* device, int32_t threads,
                                     const char* const* plugins, castiron_engine** engine);
/* The same with named options. `options` is NULL, or a list of keys and values in turn that ends with NULL.
 * The keys are device, threads, seed, map ("true" or "false") and, once for each, plugin. */
castiron_status castiron_engine_open(const char* plan, const char* const* options, castiron_engine** engine);
/* The same from a plan in memory, which may then be freed. `allocator` may be NULL. */
castiron_status castiron_engine_create(const castiron_plan* plan, const char* const* options,
                                       const castiron_allocator* allocator, castiron_engine** engine);
void castiron_engine_free(castiron_engine* engine);
/* What these six give lasts as long as the engine. Past the last port there is NULL. */
const char* castiron_engine_device(const castiron_engine* engine);
const char* castiron_engine_choice(const castiron_engine* engine);
const castiron_port* castiron_engine_input(const castiron_engine* engine, size_t index);
/* The inputs that have a default value, which castiron_engine_input() leaves out. */
const castiron_port* castiron_engine_defaulted_input(const castiron_engine* engine, size_t index);
const castiron_port* castiron_engine_output(const castiron_engine* engine, size_t index);
/* What each context keeps from one run to the next. */
const castiron_port* castiron_engine_state(const castiron_engine* engine, size_t index);

/* Adds `scale` times b [outputs, rank] times a [rank, inputs...] to a weight. */
typedef struct {
  const char* weight;
  castiron_view a;
  castiron_view b;
  double scale;
} castiron_lora_layer;

/* Runs that have started finish on the old weights. After a failure nothing has changed. */
castiron_status castiron_engine_refit(castiron_engine* engine, const char* const* names,
                                      const castiron_view* values, size_t count);
/* Merges a LoRA in place of any earlier one. With no layers, it takes that off. */
castiron_status castiron_engine_set_lora(castiron_engine* engine, const castiron_lora_layer* layers,
                                         size_t count);

castiron_status castiron_context_create(const castiron_engine* engine, castiron_context** context);
void castiron_context_free(castiron_context* context);
/* The elements must stay valid until each run has finished. */
castiron_status castiron_set_input(castiron_context* context, const char* name, const castiron_view* input);
/* Later runs leave an optional input out. */
castiron_status castiron_unset_input(castiron_context* context, const char* name);
castiron_status castiron_set_output(castiron_context* context, const char* name, void* data, size_t capacity,
                                    castiron_memory memory);
/* The workspace that a run needs for the inputs that are set, and the caller's memory for it, or NULL. */
castiron_status castiron_get_workspace_bytes(castiron_context* context, size_t* bytes);
castiron_status castiron_set_workspace(castiron_context* context, void* data, size_t capacity);
/* `stream` is a CUstream, or NULL for the context's own, which is ordered with CUDA's default stream. */
castiron_status castiron_enqueue(castiron_context* context, void* stream);
castiron_status castiron_synchronize(castiron_context* context);
/* An output of the last run, valid until the next. On a GPU it is in device memory, unless it was set. */
castiron_status castiron_get_output(const castiron_context* context, const char* name, castiron_view* output);
/* Waits as castiron_synchronize() does, and copies that output to host memory. */
castiron_status castiron_copy_output(castiron_context* context, const char* name, void* data,
                                     size_t capacity);

/* A context's state. Each of these first waits as castiron_synchronize() does. */
castiron_status castiron_reset_state(castiron_context* context);
/* `shape` has room for the rank of the state's port. */
castiron_status castiron_get_state_shape(castiron_context* context, const char* name, int64_t* shape);
/* Copies a state to host memory. */
castiron_status castiron_read_state(castiron_context* context, const char* name, void* data, size_t capacity);
castiron_status castiron_write_state(castiron_context* context, const char* name, const castiron_view* value);
castiron_status castiron_copy_state(castiron_context* context, castiron_context* source);
castiron_status castiron_truncate_state(castiron_context* context, int64_t length);
/* Row i becomes the former row `rows[i]`. An `axis` of -1 stands for that of the inputs' batch. */
castiron_status castiron_reorder_state(castiron_context* context, const int64_t* rows, size_t count,
                                       int32_t axis);

/* The rest is in libcastiron, and not in libcastiron_runtime. */

typedef struct castiron_options castiron_options;

castiron_status castiron_options_create(castiron_options** options);
void castiron_options_free(castiron_options* options);
/* `key` is a flag of `castiron build` without its dashes, and `value` is what follows that flag, or "true" or
 * "false" if nothing does. A flag that may be repeated adds to its list. */
castiron_status castiron_options_set(castiron_options* options, const char* key, const char* value);
castiron_status castiron_options_add_shape(castiron_options* options, const char* input, int32_t rank,
                                           const int64_t* min, const int64_t* opt, const int64_t* max);
/* The functions below are called on the thread that builds, with their `user`. NULL takes one away. */
typedef void (*castiron_note_function)(void* user, const char* note);
typedef void (*castiron_progress_function)(void* user, const char* phase, size_t done, size_t total);
/* Asked many times a second. Unless it gives 0, the build ends with CASTIRON_CANCELLED. */
typedef int32_t (*castiron_cancel_function)(void* user);
/* What the flag --calibrate reads from files. It fills in a view of host memory for each of `names` with
 * batch number `index`, and gives 1; or it gives 0 after the last batch. The memory is read before the next
 * call. */
typedef int32_t (*castiron_sample_function)(void* user, size_t index, size_t count, const char* const* names,
                                            castiron_view* inputs);
castiron_status castiron_options_on_note(castiron_options* options, castiron_note_function function,
                                         void* user);
castiron_status castiron_options_on_progress(castiron_options* options, castiron_progress_function function,
                                             void* user);
castiron_status castiron_options_should_cancel(castiron_options* options, castiron_cancel_function function,
                                               void* user);
castiron_status castiron_options_set_samples(castiron_options* options, castiron_sample_function function,
                                             void* user);

/* Compiles a model and writes its plan. `options` may be NULL. */
castiron_status castiron_compile(const char* model, const castiron_options* options, const char* plan);
/* The same to a plan in memory, from a file or from a model in memory. */
castiron_status castiron_build(const char* model, const castiron_options* options, castiron_plan** plan);
castiron_status castiron_build_from_bytes(const void* model, size_t size, const castiron_options* options,
                                          castiron_plan** plan);

/* NOLINTEND(modernize-use-using) */
#ifndef _WIN32
#pragma GCC visibility pop
#endif

#ifdef __cplusplus
}
#endif

#endif
