#pragma once

/// Goes before a loop. An array of vectors stays in registers only if every loop over it is unrolled.
#define CASTIRON_UNROLLED _Pragma("GCC unroll 32")
