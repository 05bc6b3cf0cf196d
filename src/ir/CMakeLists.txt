castiron_layer(ir PROFILE graph USES castiron_base)

if(CASTIRON_TESTS)
  add_library(castiron_test_data STATIC ${PROJECT_SOURCE_DIR}/tests/support/data.cpp)
  target_include_directories(castiron_test_data PUBLIC ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(castiron_test_data PUBLIC castiron_ir GTest::gtest)
  castiron_profile(castiron_test_data graph)
  # Apart, so that it replaces operator new only in the programs that count.
  add_library(castiron_test_allocations STATIC ${PROJECT_SOURCE_DIR}/tests/support/allocations.cpp)
  target_include_directories(castiron_test_allocations PUBLIC ${PROJECT_SOURCE_DIR}/tests)
endif()
castiron_tests(ir USES castiron_test_data)
