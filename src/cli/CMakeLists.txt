find_package(CLI11 REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(castiron_program ${sources})
set_target_properties(castiron_program PROPERTIES OUTPUT_NAME castiron RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(castiron_program PRIVATE castiron_tools CLI11::CLI11)
# CLI11 is slow to optimise, and parsing takes no time.
target_compile_options(castiron_program PRIVATE -O0)
target_compile_definitions(castiron_program PRIVATE CASTIRON_VERSION="${PROJECT_VERSION}")
castiron_precompile(castiron_program)
