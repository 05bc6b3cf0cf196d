cmake_minimum_required(VERSION 3.25)
project(castiron VERSION 0.1.0 LANGUAGES C CXX)

option(CASTIRON_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(CASTIRON_PCH "Precompile the standard headers" ON)
option(CASTIRON_PYTHON "Build the Python module, for Python_EXECUTABLE, which needs nanobind" OFF)
option(CASTIRON_WERROR "Treat warnings as errors" OFF)
set(CASTIRON_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize names them")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(CASTIRON_SANITIZE)
  add_compile_options(-fsanitize=${CASTIRON_SANITIZE} -fno-sanitize-recover=all -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${CASTIRON_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

include(cmake/Cuda.cmake)
include(cmake/Layers.cmake)

if(CASTIRON_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
endif()

# A layer may use only those before it; scripts/check_layers.py sees to that.
foreach(layer base plan runtime/cpu runtime ir frontends passes fusion precision targets/cpu targets/cuda targets
              compiler tools cli)
  add_subdirectory(src/${layer})
endforeach()

if(CASTIRON_TESTS)
  add_subdirectory(tests/fuzz)
  # Its test compiles this against the archive. It is named here so that clang-tidy takes it for C.
  add_library(castiron_c_client OBJECT EXCLUDE_FROM_ALL tests/python/clients/options.c)
  target_include_directories(castiron_c_client PRIVATE include)
endif()

include(cmake/Package.cmake)
if(NOT SKBUILD)
  add_subdirectory(examples)
endif()
if(CASTIRON_PYTHON)
  add_subdirectory(python)
endif()
