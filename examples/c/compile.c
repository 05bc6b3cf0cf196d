/* Compiles a model for any GPU and for the CPU. Links with libcastiron.so. */
#include <castiron/c_api.h>
#include <stdio.h>

int main(int count, char** words) {
  if (count != 3) {
    fputs("usage: c_compile MODEL PLAN\n", stderr);
    return 2;
  }
  castiron_options* options = NULL;
  const int failed =
      castiron_options_create(&options) || castiron_options_set(options, "device", "cuda,cpu") ||
      castiron_options_set(options, "target", "compute_80") || castiron_compile(words[1], options, words[2]);
  if (failed) fprintf(stderr, "error: %s\n", castiron_last_error());
  castiron_options_free(options);
  return failed;
}
