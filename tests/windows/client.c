/* Uses the DLL as a Windows program would. The current folder holds PLAN, for y = relu(x @ w) of
 * cli_models.dense(). Each step prints a line, which test_windows.py checks. */
#include <castiron/c_api.h>
#include <stdio.h>
#include <string.h>
#include <windows.h>

#define PLAN "модель 🍳.plan"
#define COPY "копия.plan"

enum { kThreads = 8, kRuns = 50 };

static const float kX[] = {1, 2, 3, 4, 4, 0, -1, 1};
static const int64_t kShape[] = {2, 4};

static void report(const char* step, castiron_status status) {
  printf("%s: %d %s\n", step, (int)status, status == CASTIRON_OK ? "" : castiron_last_error());
}

static castiron_status infer(castiron_context* context, float* y, size_t capacity) {
  const castiron_view x = {CASTIRON_FLOAT32, 2, kShape, kX, CASTIRON_HOST};
  castiron_status status = castiron_set_input(context, "x", &x);
  if (status == CASTIRON_OK) status = castiron_enqueue(context, NULL);
  return status == CASTIRON_OK ? castiron_copy_output(context, "y", y, capacity) : status;
}

static castiron_engine* engine;
static float first_y[6];

/* Gives how many of its runs were right, and its errors its own. The thread is not the C++ library's. */
static DWORD WINAPI work(void* unused) {
  (void)unused;
  castiron_context* context = NULL;
  DWORD right = 0;
  char name[32];
  snprintf(name, sizeof(name), "output of thread %lu", GetCurrentThreadId());
  castiron_context_create(engine, &context);
  for (int run = 0; run < kRuns; ++run) {
    float y[6] = {0};
    castiron_view view;
    int is_right = castiron_get_output(context, name, &view) == CASTIRON_INVALID &&
                   infer(context, y, sizeof(y)) == CASTIRON_OK && strstr(castiron_last_error(), name) != NULL;
    for (int i = 0; i < 6; ++i) is_right = is_right && y[i] == first_y[i];
    right += is_right;
  }
  castiron_context_free(context);
  return right;
}

static void run_on_threads(void) {
  HANDLE threads[kThreads];
  DWORD total = 0;
  for (int i = 0; i < kThreads; ++i) threads[i] = CreateThread(NULL, 0, work, NULL, 0, NULL);
  WaitForMultipleObjects(kThreads, threads, TRUE, INFINITE);
  for (int i = 0; i < kThreads; ++i) {
    DWORD right = 0;
    GetExitCodeThread(threads[i], &right);
    total += right;
  }
  printf("threads: %lu of %d\n", total, kThreads * kRuns);
}

int main(void) {
  castiron_plan* plan = NULL;
  report("load by a path in a code page", castiron_plan_load("entr\351e.plan", &plan));
  report("load", castiron_plan_load(PLAN, &plan));
  report("save", castiron_plan_save(plan, COPY));

  const char* const mapped[] = {"map", "true", NULL};
  report("map", castiron_engine_open(COPY, mapped, &engine));
  report("save while mapped", castiron_plan_save(plan, COPY));
  castiron_engine_free(engine);
  report("save afterwards", castiron_plan_save(plan, COPY));

  castiron_context* context = NULL;
  report("open", castiron_engine_load(COPY, "auto", 3, NULL, &engine));
  report("context", castiron_context_create(engine, &context));
  report("run into too little", infer(context, first_y, sizeof(first_y) - 1));
  report("run", infer(context, first_y, sizeof(first_y)));
  printf("y:");
  for (int i = 0; i < 6; ++i) printf(" %g", first_y[i]);
  printf("\n");
  run_on_threads();
  /* The engine and its threads are left alive, which must not keep the process from ending. */
  return 0;
}
