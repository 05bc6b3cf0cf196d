castiron_layer(compiler TOGETHER api assembly legalize quantization refit state tuning
               USES castiron_frontends castiron_precision castiron_targets)
target_compile_definitions(castiron_compiler PRIVATE CASTIRON_VERSION="${PROJECT_VERSION}")
castiron_tests(compiler USES castiron_compiler castiron_test_allocations castiron_test_graphs)
if(TARGET compiler_tests)
  target_compile_definitions(compiler_tests PRIVATE CASTIRON_DIGITS="${PROJECT_SOURCE_DIR}/examples/digits/digits.onnx")
endif()
