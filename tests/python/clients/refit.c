/* refit PLAN: fills a stripped plan of y = relu(x w) with the runtime alone, and prints y's first float for a
 * row of ones: as it is filled, refitted, with a LoRA, after a refit that fails, and without the LoRA. */
#include <castiron/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static const float kOnes[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
static const float kTwos[] = {2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2};
static const int64_t kRow[] = {1, 4};
static const int64_t kColumn[] = {3, 1};

static void check(castiron_status status) {
  if (status == CASTIRON_OK) return;
  fprintf(stderr, "%s\n", castiron_last_error());
  exit(1);
}

static castiron_view matrix(const int64_t* shape, const float* values) {
  return (castiron_view){CASTIRON_FLOAT32, 2, shape, values, CASTIRON_HOST};
}

static void print_result(castiron_context* context) {
  const castiron_view x = matrix(kRow, kOnes);
  float y[3];
  check(castiron_set_input(context, "x", &x));
  check(castiron_enqueue(context, NULL));
  check(castiron_copy_output(context, "y", y, sizeof y));
  printf("%g\n", y[0]);
}

int main(int count, char** words) {
  castiron_plan* stripped = NULL;
  castiron_plan* filled = NULL;
  castiron_engine* engine = NULL;
  castiron_context* context = NULL;
  if (count != 2) return 2;
  check(castiron_plan_load(words[1], &stripped));
  const castiron_weight* weight = castiron_plan_weight(stripped, 0);
  if (!weight->is_missing || castiron_plan_weight(stripped, 1) != NULL) return 3;
  const castiron_view ones = matrix(weight->shape, kOnes);
  const castiron_view twos = matrix(weight->shape, kTwos);
  const castiron_lora_layer layer = {weight->name, matrix(kRow, kOnes), matrix(kColumn, kOnes), 0.5};

  check(castiron_plan_refit(stripped, &weight->name, &ones, 1, &filled));
  check(castiron_engine_create(filled, NULL, NULL, &engine));
  castiron_plan_free(filled);
  check(castiron_context_create(engine, &context));
  print_result(context);
  check(castiron_engine_refit(engine, &weight->name, &twos, 1));
  print_result(context);
  check(castiron_engine_set_lora(engine, &layer, 1));
  print_result(context);
  if (castiron_engine_refit(engine, &weight->name, &layer.a, 1) != CASTIRON_INVALID) return 4;
  print_result(context);
  check(castiron_engine_set_lora(engine, NULL, 0));
  print_result(context);
  castiron_context_free(context);
  castiron_engine_free(engine);
  castiron_plan_free(stripped);
  return 0;
}
