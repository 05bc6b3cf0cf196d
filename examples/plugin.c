/* Two custom operators of the domain com.example. Build with: cc -shared -fPIC plugin.c -o
 * libexample_plugin.so */
#include <castiron/plugin.h>
#include <stddef.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <threads.h>
#endif

static int64_t element_count(const castiron_tensor* tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->rank; ++axis) count *= tensor->shape[axis];
  return count;
}

/* Scale(x) = x * factor, on either device. */

static const float* find_factor(const castiron_call* call) {
  for (int i = 0; i < call->attribute_count; ++i) {
    const castiron_attribute* attribute = &call->attributes[i];
    if (strcmp(attribute->name, "factor") == 0 && attribute->value.dtype == CASTIRON_FLOAT32 &&
        element_count(&attribute->value) == 1) {
      return attribute->value.data;
    }
  }
  return NULL;
}

static const char* infer_scale(const castiron_call* call) {
  if (call->input_count != 1 || call->output_count != 1 || call->inputs[0].dtype != CASTIRON_FLOAT32) {
    return "Scale maps one float32 tensor to another";
  }
  call->outputs[0] = call->inputs[0];
  return find_factor(call) == NULL ? "Scale needs the float attribute 'factor'" : NULL;
}

static const char* scale_on_cpu(const castiron_call* call) {
  const float* x = call->inputs[0].data;
  float* y = call->outputs[0].data;
  const float factor = *find_factor(call);
  for (int64_t i = element_count(call->inputs) - 1; i >= 0; --i) y[i] = x[i] * factor;
  return NULL;
}

/* A plugin that nvcc compiles would write kernel<<<blocks, 256, 0, (cudaStream_t)stream>>>(...). This one
 * gives PTX to the driver, so that any C compiler builds it and it loads on a machine with no GPU. */
static const char kScalePtx[] =
    ".version 8.0\n.target sm_70\n.address_size 64\n"
    ".visible .entry scale(.param .u64 x, .param .u64 y, .param .f32 factor, .param .u64 count) {\n"
    "  .reg .u32 block, thread; .reg .u64 i, n, from, to; .reg .f32 value, by; .reg .pred done;\n"
    "  mov.u32 block, %ctaid.x; mov.u32 thread, %tid.x; cvt.u64.u32 i, thread; mad.wide.u32 i, block, 256, "
    "i;\n"
    "  ld.param.u64 n, [count]; setp.ge.u64 done, i, n; @done ret;\n"
    "  ld.param.u64 from, [x]; ld.param.u64 to, [y]; ld.param.f32 by, [factor];\n"
    "  mad.lo.u64 from, i, 4, from; mad.lo.u64 to, i, 4, to;\n"
    "  ld.global.f32 value, [from]; mul.f32 value, value, by; st.global.f32 [to], value; ret;\n}\n";

static void* scale_kernel;
static int (*launch_kernel)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                            void*, void**, void**);

/* Castiron has loaded the driver by the time that it calls run_cuda. */
static void* driver_function(const char* name) {
#ifdef _WIN32
  return (void*)GetProcAddress(GetModuleHandleW(L"nvcuda.dll"), name);
#else
  return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
#endif
}

static void load_scale_kernel(void) {
  int (*load_library)(void**, const void*, void*, void*, unsigned, void*, void*, unsigned) =
      driver_function("cuLibraryLoadData");
  int (*get_kernel)(void**, void*, const char*) = driver_function("cuLibraryGetKernel");
  void* library = NULL;
  launch_kernel = driver_function("cuLaunchKernel");
  if (load_library(&library, kScalePtx, NULL, NULL, 0, NULL, NULL, 0) == 0)
    get_kernel(&scale_kernel, library, "scale");
}

static void load_scale_kernel_once(void) {
#ifdef _WIN32
  static INIT_ONCE loaded = INIT_ONCE_STATIC_INIT;
  BOOL is_first = FALSE;
  if (InitOnceBeginInitialize(&loaded, 0, &is_first, NULL) && is_first) {
    load_scale_kernel();
    InitOnceComplete(&loaded, 0, NULL);
  }
#else
  static once_flag loaded = ONCE_FLAG_INIT;
  call_once(&loaded, load_scale_kernel);
#endif
}

static const char* scale_on_cuda(const castiron_call* call, void* stream) {
  load_scale_kernel_once();
  void* x = call->inputs[0].data;
  void* y = call->outputs[0].data;
  float factor = *find_factor(call);
  int64_t count = element_count(call->inputs);
  void* arguments[] = {(void*)&x, (void*)&y, &factor, &count};
  if (scale_kernel == NULL) return "the driver refused Scale's kernel";
  return launch_kernel(scale_kernel, (unsigned)(count / 256 + 1), 1, 1, 256, 1, 1, 0, stream, arguments,
                       NULL) == 0
             ? NULL
             : "Scale's kernel did not start";
}

/* Differences(x)[..., i] = x[..., i + 1] - x[..., i]. It computes an extent, and has no GPU code. */

static const char* infer_differences(const castiron_call* call) {
  if (call->input_count != 1 || call->output_count != 1 || call->inputs[0].dtype != CASTIRON_FLOAT32 ||
      call->inputs[0].rank == 0) {
    return "Differences maps one float32 tensor of rank 1 or more to another";
  }
  call->outputs[0] = call->inputs[0];
  int64_t* last = &call->outputs[0].shape[call->outputs[0].rank - 1];
  if (*last == 0) return "Differences needs at least one element on the last axis";
  *last = *last < 0 ? -1 : *last - 1;
  return NULL;
}

static const char* differences_on_cpu(const castiron_call* call) {
  const float* x = call->inputs[0].data;
  float* y = call->outputs[0].data;
  const int64_t length = call->outputs[0].shape[call->outputs[0].rank - 1];
  for (int64_t i = element_count(call->outputs) - 1; i >= 0; --i)
    y[i] = x[i + i / length + 1] - x[i + i / length];
  return NULL;
}

CASTIRON_PLUGIN_EXPORT const castiron_plugin* castiron_get_plugin(void) {
  static const castiron_operator kOperators[] = {
      {"com.example", "Scale", infer_scale, scale_on_cpu, scale_on_cuda},
      {"com.example", "Differences", infer_differences, differences_on_cpu, NULL},
  };
  static const castiron_plugin kPlugin = {CASTIRON_PLUGIN_VERSION, 2, kOperators};
  return &kPlugin;
}
