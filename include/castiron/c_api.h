/* The C interface. Later releases only add to it. It follows runtime.h and compiler.h, which say more. */
#ifndef CASTIRON_C_API_H
#define CASTIRON_C_API_H

#include <stddef.h>
#include <stdint.h>

#include "castiron/dtypes.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)
/* NOLINTBEGIN(modernize-use-using): this is C. */

typedef enum {
  CASTIRON_OK,
  CASTIRON_INVALID,     /* The model, data or request is wrong, or the machine cannot serve it. */
  CASTIRON_UNSUPPORTED, /* The request is valid, but Castiron cannot do it. */
  CASTIRON_INTERNAL     /* A bug in Castiron. */
} castiron_status;

typedef enum { CASTIRON_HOST, CASTIRON_DEVICE } castiron_memory;

/* Any number of threads may use an engine. A context is for one at a time, and keeps its engine alive. */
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
} castiron_port;

/* The message of this thread's last failure, valid until its next. */
const char* castiron_last_error(void);

/* `device` is "auto", "cpu", "cuda" or "cuda:N", and 0 threads are every core. `plugins` is NULL, or a list
 * of paths that ends with NULL. */
castiron_status castiron_engine_load(const char* plan, const char* device, int32_t threads,
                                     const char* const* plugins, castiron_engine** engine);
/* The same with named options. `options` is NULL, or a list of keys and values in turn that ends with NULL.
 * The keys are device, threads, seed, map ("true" or "false") and, once for each, plugin. */
castiron_status castiron_engine_open(const char* plan, const char* const* options, castiron_engine** engine);
void castiron_engine_free(castiron_engine* engine);
/* What these four give lasts as long as the engine. Past the last port there is NULL. */
const char* castiron_engine_device(const castiron_engine* engine);
const char* castiron_engine_choice(const castiron_engine* engine);
const castiron_port* castiron_engine_input(const castiron_engine* engine, size_t index);
const castiron_port* castiron_engine_output(const castiron_engine* engine, size_t index);

castiron_status castiron_context_create(const castiron_engine* engine, castiron_context** context);
void castiron_context_free(castiron_context* context);
/* The elements must stay valid until each run has finished. */
castiron_status castiron_set_input(castiron_context* context, const char* name, const castiron_view* input);
castiron_status castiron_set_output(castiron_context* context, const char* name, void* data, size_t capacity,
                                    castiron_memory memory);
/* `stream` is a CUstream, or NULL for the context's own, which is ordered with CUDA's default stream. */
castiron_status castiron_enqueue(castiron_context* context, void* stream);
castiron_status castiron_synchronize(castiron_context* context);
/* An output of the last run, valid until the next. On a GPU it is in device memory, unless it was set. */
castiron_status castiron_get_output(const castiron_context* context, const char* name, castiron_view* output);

/* The rest is in libcastiron, and not in libcastiron_runtime. */

typedef struct castiron_options castiron_options;

castiron_status castiron_options_create(castiron_options** options);
void castiron_options_free(castiron_options* options);
/* The keys are flags of `castiron build`, without their dashes: device, precision, effort, threads, workspace
 * (in bytes), calibration-cache and signature; and, once for each value, target, input, output, plugin and
 * tactics. */
castiron_status castiron_options_set(castiron_options* options, const char* key, const char* value);
castiron_status castiron_options_add_shape(castiron_options* options, const char* input, int32_t rank,
                                           const int64_t* min, const int64_t* opt, const int64_t* max);
/* Compiles a model and writes its plan. `options` may be NULL. */
castiron_status castiron_compile(const char* model, const castiron_options* options, const char* plan);

/* NOLINTEND(modernize-use-using) */
#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
