/* Built for Microsoft's ABI, and linked as link.exe would. It has no C library, since MSVC's is not free, so
 * its only output is its exit status: the rank of the first input of m.plan. */
#include <castiron/c_api.h>
#include <castiron/plugin.h>

int start(void) {
  castiron_engine* engine = NULL;
  if (castiron_engine_load("m.plan", "cpu", 1, NULL, &engine) != CASTIRON_OK) return -1;
  return castiron_engine_input(engine, 0)->rank;
}
