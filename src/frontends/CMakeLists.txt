find_package(Protobuf REQUIRED)
find_package(Threads REQUIRED)
find_package(leveldb REQUIRED)

# Protobuf aborts if a process registers a schema twice. So the generated code is one shared library, and a process may
# load both libcastiron.so and the Python module.
set(generated ${PROJECT_BINARY_DIR}/generated)
add_library(castiron_messages SHARED)
target_include_directories(castiron_messages SYSTEM PUBLIC ${generated})
target_link_libraries(castiron_messages PUBLIC protobuf::libprotobuf)
set_target_properties(castiron_messages PROPERTIES CXX_VISIBILITY_PRESET default VERSION ${PROJECT_VERSION}
                                                   LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
foreach(format onnx tensorflow)
  set(messages ${generated}/castiron_${format}.pb)
  add_custom_command(
    OUTPUT ${messages}.cc ${messages}.h
    COMMAND protobuf::protoc --cpp_out ${generated} -I ${CMAKE_CURRENT_SOURCE_DIR}/${format} castiron_${format}.proto
    DEPENDS ${format}/castiron_${format}.proto)
  target_sources(castiron_messages PRIVATE ${messages}.cc)
endforeach()

castiron_layer(frontends PROFILE graph
               FOLDERS onnx/operators onnx/tensorrt tensorflow/operators tvm weight_files
               TOGETHER lowerings network onnx onnx/ml onnx/onnxruntime pytorch pytorch/operators tensorflow
               USES castiron_ir castiron_messages leveldb::leveldb)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_library(CASTIRON_MINIZIP NAMES libminizip.a minizip REQUIRED)
target_link_libraries(castiron_frontends PRIVATE nlohmann_json::nlohmann_json ${CASTIRON_MINIZIP} ZLIB::ZLIB)
castiron_tests(frontends USES castiron_frontends castiron_test_data)
if(TARGET frontends_tests)
  target_compile_definitions(frontends_tests PRIVATE CASTIRON_OPERATORS_PAGE="${PROJECT_SOURCE_DIR}/docs/operators.md")
endif()
