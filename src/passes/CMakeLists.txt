castiron_layer(passes PROFILE graph TOGETHER simplify USES castiron_ir)

if(CASTIRON_TESTS)
  add_library(castiron_test_graphs STATIC ${PROJECT_SOURCE_DIR}/tests/support/random_graph.cpp)
  target_link_libraries(castiron_test_graphs PUBLIC castiron_test_data)
  castiron_profile(castiron_test_graphs graph)
endif()
castiron_tests(passes USES castiron_passes castiron_frontends castiron_test_graphs)
