# A profile is a level of optimisation with a precompiled header. All targets of one profile share that header.
#
# Each source file still instantiates the templates that a precompiled header's inline functions use. So a header
# belongs in a profile only if most of the profile's files include it.

set(castiron_standard_headers <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory> <optional> <set>
                              <span> <string> <unordered_map> <variant> <vector> <fmt/core.h>)

# Code that loops over tensors, or is part of a run.
set(castiron_hot_flags "")
set(castiron_hot_headers "")

# The other layers compile much faster with less optimisation, and run about as fast. They have three profiles, so
# that a change to a header leaves the layers below it alone.
set(castiron_plain_flags $<$<CONFIG:Release>:-O1>)
set(castiron_plain_headers "")
set(castiron_graph_flags ${castiron_plain_flags})
set(castiron_graph_headers <base/error.h> <base/numeric.h> <base/tensor_ops.h> <base/text.h> <ir/math.h> <ir/rewrite.h>)
set(castiron_schedule_flags ${castiron_plain_flags})
set(castiron_schedule_headers ${castiron_graph_headers} <castiron/runtime.h> <fusion/schedule.h>)

# CLI11 and the bodies of tests are slow to optimise, and gain nothing from it.
set(castiron_program_flags -O0)
set(castiron_program_headers <castiron/compiler.h>)
set(castiron_tests_flags -O0)
set(castiron_tests_headers <gtest/gtest.h>)
set(castiron_tests_libraries GTest::gtest)

function(castiron_profile target profile)
  # A program would otherwise be compiled as PIE, and could not use a library's precompiled header.
  set(flags ${castiron_${profile}_flags} ${CMAKE_CXX_COMPILE_OPTIONS_PIC})
  target_compile_options(${target} PRIVATE ${flags})
  if(NOT CASTIRON_PCH)
    return()
  endif()
  set(owner castiron_${profile}_pch)
  if(NOT TARGET ${owner})
    set(empty ${PROJECT_BINARY_DIR}/generated/empty.cpp)
    file(CONFIGURE OUTPUT ${empty} CONTENT "")
    add_library(${owner} STATIC EXCLUDE_FROM_ALL ${empty})
    target_link_libraries(${owner} PRIVATE castiron_options ${castiron_${profile}_libraries})
    target_compile_options(${owner} PRIVATE ${flags})
    target_precompile_headers(${owner} PRIVATE ${castiron_standard_headers} ${castiron_${profile}_headers})
  endif()
  target_precompile_headers(${target} REUSE_FROM ${owner})
endfunction()
