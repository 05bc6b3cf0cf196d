find_package(Protobuf REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/castiron_onnx.pb.cc ${generated}/castiron_onnx.pb.h
  COMMAND protobuf::protoc --cpp_out ${generated} -I ${CMAKE_CURRENT_SOURCE_DIR}/onnx castiron_onnx.proto
  DEPENDS onnx/castiron_onnx.proto)
add_library(castiron_onnx_messages STATIC ${generated}/castiron_onnx.pb.cc)
target_include_directories(castiron_onnx_messages SYSTEM PUBLIC ${generated})
target_link_libraries(castiron_onnx_messages PUBLIC protobuf::libprotobuf-lite)

castiron_layer(frontends FOLDERS lowerings network onnx onnx/operators tvm USES castiron_ir castiron_onnx_messages)
find_package(nlohmann_json REQUIRED)
target_link_libraries(castiron_frontends PRIVATE nlohmann_json::nlohmann_json)
castiron_tests(frontends USES castiron_frontends castiron_test_data)
if(TARGET frontends_tests)
  target_compile_definitions(frontends_tests PRIVATE CASTIRON_OPERATORS_PAGE="${PROJECT_SOURCE_DIR}/docs/operators.md")
endif()
