# Part of Castiron's build, and also a project of its own against an installed Castiron:
#   cmake -S examples -B FOLDER -DCMAKE_PREFIX_PATH=CASTIRON_FOLDER
cmake_minimum_required(VERSION 3.25)
project(castiron_examples LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(castiron REQUIRED)
endif()

add_executable(compile_model compile_model.cpp)
target_link_libraries(compile_model PRIVATE castiron::castiron)

add_executable(classify_digits digits/classify.cpp)
target_link_libraries(classify_digits PRIVATE castiron::runtime)

# A plugin needs Castiron's header, but none of its libraries.
add_library(example_plugin MODULE plugin.c)
target_include_directories(example_plugin PRIVATE $<TARGET_PROPERTY:castiron::runtime,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(example_plugin PRIVATE ${CMAKE_DL_LIBS})

add_executable(define_network define_network.cpp)
target_link_libraries(define_network PRIVATE castiron::castiron)

add_executable(c_compile c/compile.c)
target_link_libraries(c_compile PRIVATE castiron::castiron)

add_executable(c_classify c/classify.c)
target_link_libraries(c_classify PRIVATE castiron::runtime)
