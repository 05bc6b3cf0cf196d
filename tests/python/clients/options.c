/* options build MODEL PLAN [KEY VALUE]...    compiles through the C interface, from memory and to memory.
 * options load PLAN [KEY VALUE]...           runs the plan on ones, and prints its first output's first
 * float. The key "calibrate" gives one batch of ones, and "cancel" ends the build at that many questions. */
#include <castiron/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMostBytes = 1 << 20 };

static const int64_t kShape[] = {2, 4};
static const float kOnes[8] = {1, 1, 1, 1, 1, 1, 1, 1};

static void check(castiron_status status) {
  if (status == CASTIRON_OK) return;
  fprintf(stderr, "status %d: %s\n", (int)status, castiron_last_error());
  exit(1);
}

static castiron_view ones(void) { return (castiron_view){CASTIRON_FLOAT32, 2, kShape, kOnes, CASTIRON_HOST}; }

static int32_t sample(void* user, size_t index, size_t count, const char* const* names,
                      castiron_view* inputs) {
  (void)user, (void)count, (void)names;
  inputs[0] = ones();
  return index == 0;
}

static int32_t count_down(void* left) { return --*(long*)left <= 0; }

static void print_phase(void* user, const char* phase, size_t done, size_t total) {
  (void)user;
  printf("%s %zu/%zu\n", phase, done, total);
}

static void build(const char* model, const char* output, char** words) {
  static char bytes[kMostBytes];
  long questions = 0;
  castiron_options* options = NULL;
  check(castiron_options_create(&options));
  check(castiron_options_on_progress(options, print_phase, NULL));
  for (; *words != NULL; words += 2) {
    if (strcmp(words[0], "calibrate") == 0) {
      check(castiron_options_set_samples(options, sample, NULL));
    } else if (strcmp(words[0], "cancel") == 0) {
      questions = strtol(words[1], NULL, 10);
      check(castiron_options_should_cancel(options, count_down, &questions));
    } else {
      check(castiron_options_set(options, words[0], words[1]));
    }
  }
  FILE* file = fopen(model, "rb");
  if (file == NULL) exit(2);
  const size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  castiron_plan* built = NULL;
  castiron_plan* copy = NULL;
  check(castiron_build_from_bytes(bytes, size, options, &built));
  check(castiron_plan_to_bytes(built, bytes, sizeof bytes));
  check(castiron_plan_from_bytes(bytes, castiron_plan_size(built), &copy));
  check(castiron_plan_save(copy, output));
  for (const char* const* word = castiron_plan_options(copy); *word != NULL; word += 2)
    printf("%s=%s\n", word[0], word[1]);
  castiron_plan_free(built);
  castiron_plan_free(copy);
  castiron_options_free(options);
}

static void load(const char* plan, char** words) {
  castiron_engine* engine = NULL;
  castiron_context* context = NULL;
  const castiron_view input = ones();
  castiron_view output;
  check(castiron_engine_open(plan, (const char* const*)words, &engine));
  check(castiron_context_create(engine, &context));
  check(castiron_set_input(context, "x", &input));
  check(castiron_enqueue(context, NULL));
  check(castiron_synchronize(context));
  check(castiron_get_output(context, "y", &output));
  printf("%.9g\n", (double)*(const float*)output.data);
  castiron_context_free(context);
  castiron_engine_free(engine);
}

int main(int count, char** words) {
  if (count < 3) return 2;
  if (strcmp(words[1], "build") == 0) {
    build(words[2], words[3], words + 4);
  } else {
    load(words[2], words + 3);
  }
  return 0;
}
