# Each folder of src/ is a static library, with a test program made from the same folder of tests/.

add_library(castiron_options INTERFACE)
target_include_directories(castiron_options INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(castiron_options SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/generated)
target_compile_options(castiron_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                       $<$<BOOL:${CASTIRON_WERROR}>:-Werror>
                       # GCC 12 and 13 raise these falsely inside std::string, std::vector and std::optional.
                       $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized -Wno-array-bounds
                                                -Wno-stringop-overflow -Wno-stringop-overread>)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # As on x86, char is signed, and a multiplication is fused with an addition only where a kernel asks for that.
  target_compile_options(castiron_options INTERFACE -fsigned-char -ffp-contract=off -Wno-psabi)
endif()
target_link_libraries(castiron_options INTERFACE fmt::fmt Threads::Threads)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)

include(${CMAKE_CURRENT_LIST_DIR}/Profiles.cmake)

# castiron_layer(NAME [HOT | PROFILE name] [FOLDERS subfolder...] [TOGETHER subfolder...] [USES library...])
# Makes castiron_NAME from the .cpp files of the current folder and of the subfolders. Each subfolder of TOGETHER is
# compiled as one unit. The profile is `schedule` unless another is named; HOT is short for PROFILE hot.
function(castiron_layer name)
  cmake_parse_arguments(ARG "HOT" "PROFILE" "FOLDERS;TOGETHER;USES" ${ARGN})
  list(APPEND ARG_FOLDERS ${ARG_TOGETHER})
  list(TRANSFORM ARG_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${ARG_FOLDERS})
  add_library(castiron_${name} STATIC ${sources})
  target_link_libraries(castiron_${name} PUBLIC castiron_options ${ARG_USES})
  if(ARG_HOT)
    set(ARG_PROFILE hot)
  elseif(NOT ARG_PROFILE)
    set(ARG_PROFILE schedule)
  endif()
  castiron_profile(castiron_${name} ${ARG_PROFILE})
  foreach(folder IN LISTS ARG_TOGETHER)
    string(MAKE_C_IDENTIFIER ${folder} group)
    castiron_compile_together(castiron_${name} ${group} ${folder}/*.cpp)
  endforeach()
endfunction()

# castiron_compile_together(TARGET GROUP pattern...)
# Compiles some of a target's files as one unit. It is for files that spend most of their time in the same headers and
# templates. Their helpers in unnamed namespaces must have different names.
function(castiron_compile_together target group)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

  # Nothing builds this. It gives each file a compile command of its own, for clang-tidy and for editors.
  set(apart ${target}_${group}_apart)
  add_library(${apart} OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${apart} PRIVATE $<TARGET_PROPERTY:${target},LINK_LIBRARIES>)
  target_compile_definitions(${apart} PRIVATE $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
endfunction()

# castiron_tests(FOLDER USES library...)
# Makes the program FOLDER_tests from tests/FOLDER/*.cpp.
function(castiron_tests folder)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${folder}/*.cpp)
  if(NOT CASTIRON_TESTS OR NOT sources)
    return()
  endif()
  add_executable(${folder}_tests ${sources})
  set_target_properties(${folder}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(${folder}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${folder}_tests PRIVATE ${ARG_USES} GTest::gmock GTest::gtest_main)
  castiron_profile(${folder}_tests tests)
  include(GoogleTest)
  gtest_discover_tests(${folder}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES ENVIRONMENT CASTIRON_CACHE=${PROJECT_BINARY_DIR}/tests/cache)
endfunction()

# Compiles a FlatBuffers schema of the current folder to <NAME_generated.h> for `target` and its users.
function(castiron_schema target name)
  find_program(CASTIRON_FLATC flatc REQUIRED)
  set(generated ${PROJECT_BINARY_DIR}/generated/${name}_generated)
  set(split ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/split_schema.cmake)
  add_custom_command(
    OUTPUT ${generated}.h ${generated}.cpp
    COMMAND ${CASTIRON_FLATC} --cpp --cpp-std c++17 --gen-object-api ${CMAKE_CURRENT_SOURCE_DIR}/${name}.fbs
    COMMAND ${CMAKE_COMMAND} -DINPUT=${name}_generated.h -DOUTPUT=${generated} -P ${split}
    DEPENDS ${name}.fbs ${split})
  target_sources(${target} PRIVATE ${generated}.h ${generated}.cpp)
  set_source_files_properties(${generated}.cpp PROPERTIES COMPILE_OPTIONS "-w;${castiron_plain_flags}"
                                                          SKIP_PRECOMPILE_HEADERS ON)
endfunction()
