find_package(Protobuf REQUIRED)
find_package(Threads REQUIRED)
find_package(leveldb REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
foreach(format onnx tensorflow)
  set(messages ${generated}/castiron_${format}.pb)
  add_custom_command(
    OUTPUT ${messages}.cc ${messages}.h
    COMMAND protobuf::protoc --cpp_out ${generated} -I ${CMAKE_CURRENT_SOURCE_DIR}/${format} castiron_${format}.proto
    DEPENDS ${format}/castiron_${format}.proto)
  add_library(castiron_${format}_messages STATIC ${messages}.cc)
  target_include_directories(castiron_${format}_messages SYSTEM PUBLIC ${generated})
  target_link_libraries(castiron_${format}_messages PUBLIC protobuf::libprotobuf)
endforeach()

castiron_layer(frontends FOLDERS lowerings network onnx onnx/operators tensorflow tensorflow/operators tvm
               USES castiron_ir castiron_onnx_messages castiron_tensorflow_messages leveldb::leveldb)
find_package(nlohmann_json REQUIRED)
target_link_libraries(castiron_frontends PRIVATE nlohmann_json::nlohmann_json)
castiron_tests(frontends USES castiron_frontends castiron_test_data)
if(TARGET frontends_tests)
  target_compile_definitions(frontends_tests PRIVATE CASTIRON_OPERATORS_PAGE="${PROJECT_SOURCE_DIR}/docs/operators.md")
endif()
