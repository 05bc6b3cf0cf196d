find_package(nlohmann_json REQUIRED)
add_library(castiron_fuzzing STATIC mutation.cpp readers.cpp)
target_include_directories(castiron_fuzzing PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(castiron_fuzzing PUBLIC castiron_tools PRIVATE nlohmann_json::nlohmann_json)

add_executable(fuzz_seeded seeded.cpp)
target_link_libraries(fuzz_seeded PRIVATE castiron_fuzzing)
if(CASTIRON_SANITIZE MATCHES fuzzer)
  # The mutations' own branches must not count as progress.
  set_source_files_properties(mutation.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
  add_executable(fuzz libfuzzer.cpp)
  target_link_libraries(fuzz PRIVATE castiron_fuzzing)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
else()
  target_compile_options(castiron_fuzzing PRIVATE -O0)
  # It is compiled all the same, so that it cannot rot.
  add_library(fuzz OBJECT libfuzzer.cpp)
  target_link_libraries(fuzz PRIVATE castiron_fuzzing)
endif()
