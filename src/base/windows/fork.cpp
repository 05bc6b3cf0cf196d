#include "base/fork.h"

namespace castiron {

// Windows has no fork().
uint32_t fork_generation() { return 0; }

}  // namespace castiron
