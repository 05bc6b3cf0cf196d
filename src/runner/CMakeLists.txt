# castiron-run reaches the runtime only through the shared library's C API, as a user's program does.
file(GLOB sources CONFIGURE_DEPENDS *.cpp ${castiron_system}/*.cpp)
add_executable(castiron_run ${sources})
set_target_properties(castiron_run PROPERTIES OUTPUT_NAME castiron-run RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(castiron_run PRIVATE castiron_base castiron::runtime)
target_link_options(castiron_run PRIVATE LINKER:--gc-sections)
target_compile_definitions(castiron_run PRIVATE CASTIRON_VERSION="${PROJECT_VERSION}"
                                               CASTIRON_SYSTEM="${CMAKE_SYSTEM_NAME} ${CMAKE_SYSTEM_PROCESSOR}")
castiron_profile(castiron_run plain)
