find_package(CLI11 REQUIRED)
add_executable(castiron_program arguments.cpp commands.cpp console.cpp main.cpp)
set_target_properties(castiron_program PROPERTIES OUTPUT_NAME castiron RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(castiron_program PRIVATE castiron_tools CLI11::CLI11)
# CLI11 is slow to optimise, and parsing takes no time.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0
                            COMPILE_DEFINITIONS CASTIRON_VERSION="${PROJECT_VERSION}")
