# Each folder of src/ is a static library, with a test program made from the same folder of tests/.

add_library(castiron_options INTERFACE)
target_include_directories(castiron_options INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(castiron_options SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/generated)
target_compile_options(castiron_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                       $<$<BOOL:${CASTIRON_WERROR}>:-Werror>
                       # GCC 12 and 13 raise these falsely inside std::string, std::vector and std::optional.
                       $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized -Wno-array-bounds
                                                -Wno-stringop-overflow -Wno-stringop-overread>)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # As on x86, char is signed, and a multiplication is fused with an addition only where a kernel asks for that.
  target_compile_options(castiron_options INTERFACE -fsigned-char -ffp-contract=off -Wno-psabi)
endif()
target_link_libraries(castiron_options INTERFACE fmt::fmt)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)

function(castiron_precompile target)
  if(CASTIRON_PCH)
    target_precompile_headers(${target} PRIVATE <algorithm> <filesystem> <functional> <map> <memory> <optional>
                              <span> <string> <unordered_map> <variant> <vector> <fmt/core.h> ${ARGN})
  endif()
endfunction()

# castiron_layer(NAME [HOT] [FOLDERS subfolder...] [USES library...])
# Makes castiron_NAME from the .cpp files of the current folder and of FOLDERS. HOT is for code that loops over
# tensors or is part of a run; the rest compiles much faster with less optimisation, and runs about as fast.
function(castiron_layer name)
  cmake_parse_arguments(ARG "HOT" "" "FOLDERS;USES" ${ARGN})
  list(TRANSFORM ARG_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${ARG_FOLDERS})
  add_library(castiron_${name} STATIC ${sources})
  target_link_libraries(castiron_${name} PUBLIC castiron_options ${ARG_USES})
  if(NOT ARG_HOT)
    target_compile_options(castiron_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  castiron_precompile(castiron_${name})
endfunction()

# castiron_tests(FOLDER USES library...)
# Makes the program FOLDER_tests from tests/FOLDER/*.cpp.
function(castiron_tests folder)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${folder}/*.cpp)
  if(NOT CASTIRON_TESTS OR NOT sources)
    return()
  endif()
  add_executable(${folder}_tests ${sources})
  set_target_properties(${folder}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(${folder}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${folder}_tests PRIVATE ${ARG_USES} GTest::gmock GTest::gtest_main)
  # Test bodies are slow to optimise and gain nothing from it.
  target_compile_options(${folder}_tests PRIVATE -O0)
  castiron_precompile(${folder}_tests <gtest/gtest.h>)
  include(GoogleTest)
  gtest_discover_tests(${folder}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES ENVIRONMENT CASTIRON_CACHE=${PROJECT_BINARY_DIR}/tests/cache)
endfunction()

# Compiles a FlatBuffers schema of the current folder to <NAME_generated.h> for `target` and its users.
function(castiron_schema target name)
  find_program(CASTIRON_FLATC flatc REQUIRED)
  set(header ${PROJECT_BINARY_DIR}/generated/${name}_generated.h)
  add_custom_command(
    OUTPUT ${header}
    COMMAND ${CASTIRON_FLATC} --cpp --cpp-std c++17 --gen-object-api -o ${PROJECT_BINARY_DIR}/generated
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.fbs
    DEPENDS ${name}.fbs)
  target_sources(${target} PRIVATE ${header})
endfunction()
