# What tests/python/test_windows.py needs beyond the zip.

file(GLOB fake_sources ${PROJECT_SOURCE_DIR}/tests/support/fake_driver*.cpp)
add_library(fake_driver MODULE EXCLUDE_FROM_ALL ${fake_sources})
target_link_libraries(fake_driver PRIVATE castiron_options castiron_cuda_headers)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME nvcuda PREFIX "" CXX_VISIBILITY_PRESET default)

# The tests compile these against the zip. They are named here for clang-tidy.
add_library(windows_clients OBJECT EXCLUDE_FROM_ALL client.c msvc_client.c)
target_link_libraries(windows_clients PRIVATE castiron::runtime)
