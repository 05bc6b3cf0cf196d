// A program that calls these has an operator new that counts. They throw if another one is in use.
#pragma once

#include <cstdint>

namespace castiron::test {

int64_t allocations_of_process();
int64_t allocations_of_thread();

}  // namespace castiron::test
