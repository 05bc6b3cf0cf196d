castiron_layer(runtime HOT FOLDERS cuda state USES castiron_plan castiron_cpu_kernels)
target_link_libraries(castiron_runtime PRIVATE castiron_cuda_headers)

if(CASTIRON_TESTS)
  file(GLOB fake_sources ${PROJECT_SOURCE_DIR}/tests/support/fake_driver*.cpp)
  add_library(fake_driver SHARED ${fake_sources})
  target_link_libraries(fake_driver PRIVATE castiron_options castiron_cuda_headers)
  set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/fake_driver)
endif()
