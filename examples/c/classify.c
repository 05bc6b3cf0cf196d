/* Classifies one handwritten digit with a plan of digits.onnx. Links with libcastiron_runtime.so alone. */
#include <castiron/c_api.h>
#include <stdio.h>

enum { kSide = 8, kClasses = 10 };

static const char kSeven[] =
    " ###### "
    "     ## "
    "    ##  "
    "  ##### "
    "   ##   "
    "   ##   "
    "  ##    "
    "  ##    ";

int main(int count, char** words) {
  if (count != 2) {
    fputs("usage: c_classify PLAN\n", stderr);
    return 2;
  }
  float pixels[kSide * kSide];
  for (int i = 0; i < kSide * kSide; ++i) pixels[i] = kSeven[i] == '#' ? 16 : 0;
  const int64_t shape[] = {1, 1, kSide, kSide};
  const castiron_view image = {CASTIRON_FLOAT32, 4, shape, pixels, CASTIRON_HOST};
  float scores[kClasses];

  castiron_engine* engine = NULL;
  castiron_context* context = NULL;
  const int failed = castiron_engine_load(words[1], "auto", 0, NULL, &engine) ||
                     castiron_context_create(engine, &context) ||
                     castiron_set_input(context, castiron_engine_input(engine, 0)->name, &image) ||
                     castiron_set_output(context, "logits", scores, sizeof(scores), CASTIRON_HOST) ||
                     castiron_enqueue(context, NULL) || castiron_synchronize(context);
  if (failed) {
    fprintf(stderr, "error: %s\n", castiron_last_error());
  } else {
    int best = 0;
    for (int i = 1; i < kClasses; ++i) best = scores[i] > scores[best] ? i : best;
    printf("it is a %d; %s\n", best, castiron_engine_choice(engine));
  }
  castiron_context_free(context);
  castiron_engine_free(engine);
  return failed;
}
