find_package(nlohmann_json REQUIRED)
castiron_layer(tools USES castiron_compiler)
target_link_libraries(castiron_tools PRIVATE nlohmann_json::nlohmann_json)
castiron_tests(tools USES castiron_tools)
