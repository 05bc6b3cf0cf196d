/* The C interface of custom operators. A plugin is a shared library that defines castiron_get_plugin(). */
#ifndef CASTIRON_PLUGIN_H
#define CASTIRON_PLUGIN_H

#include <stdint.h>

#include "castiron/dtypes.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using): this is C. */

enum { CASTIRON_PLUGIN_VERSION = 1, CASTIRON_MAX_RANK = 8 };

/* A dense row-major array. */
typedef struct {
  int32_t dtype;
  int32_t rank;
  int64_t shape[CASTIRON_MAX_RANK];
  void* data;
} castiron_tensor;

/* A node's attribute, in host memory: numbers as int64 or float32, text as uint8 with no terminator. */
typedef struct {
  const char* name;
  castiron_tensor value;
} castiron_attribute;

typedef struct {
  const castiron_attribute* attributes;
  const castiron_tensor* inputs;
  castiron_tensor* outputs;
  int32_t attribute_count;
  int32_t input_count;
  int32_t output_count;
} castiron_call;

/* Each function returns NULL, or an error message that stays valid. Several threads may call them at once. */
typedef struct {
  const char* domain;
  const char* op_type;
  /* Fills in the type, rank and shape of each output; no data is given. While a plan is built, a dynamic
   * extent is negative: copy it to say that an output has the same extent, and write -1 for any extent that
   * would have to be computed from it. The function is called again with the real shapes before each run. */
  const char* (*infer)(const castiron_call* call);
  const char* (*run_cpu)(const castiron_call* call);
  /* Queues the work on a CUstream of the current context. May be NULL: the node then runs on the CPU. */
  const char* (*run_cuda)(const castiron_call* call, void* stream);
} castiron_operator;

typedef struct {
  int32_t version; /* CASTIRON_PLUGIN_VERSION */
  int32_t operator_count;
  const castiron_operator* operators;
} castiron_plugin;

#ifdef _WIN32
#define CASTIRON_PLUGIN_EXPORT __declspec(dllexport)
#else
#define CASTIRON_PLUGIN_EXPORT __attribute__((visibility("default")))
#endif

/* MSVC wants the macro on the definition too. */
CASTIRON_PLUGIN_EXPORT const castiron_plugin* castiron_get_plugin(void);

/* NOLINTEND(modernize-use-using) */

#ifdef __cplusplus
}
#endif

#endif
