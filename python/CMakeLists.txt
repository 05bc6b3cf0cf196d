# The component `python` is the whole package: its modules, the program, and the libraries that they need.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
# The stable ABI takes effect in a wheel for Python 3.12 or later.
nanobind_add_module(castiron_python STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(castiron_python PRIVATE castiron_compiler)
target_compile_definitions(castiron_python PRIVATE CASTIRON_VERSION="${PROJECT_VERSION}")
target_link_options(castiron_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(castiron_python PROPERTIES OUTPUT_NAME _native ${castiron_relocatable})

install(TARGETS castiron_python DESTINATION castiron/_module COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS castiron_program DESTINATION castiron/bin COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS castiron_messages LIBRARY DESTINATION castiron/lib COMPONENT python EXCLUDE_FROM_ALL NAMELINK_SKIP)
castiron_install_provider(castiron python EXCLUDE_FROM_ALL)
if(CASTIRON_ONNXRUNTIME)
  add_dependencies(castiron_python castiron_onnxruntime)
endif()
install(DIRECTORY castiron DESTINATION . COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
castiron_bundle(python castiron castiron_program ${castiron_credits})

# The module holds nanobind and its hash map, whose licence is only at the top of its headers.
file(GLOB nanobind_license ${NB_DIR}-*.dist-info/licenses/LICENSE)
file(READ ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h header)
string(REGEX REPLACE "#ifndef.*" "" notice "${header}")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt "${notice}")
set(licenses DESTINATION castiron/share/castiron/licenses COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${nanobind_license} RENAME nanobind.txt ${licenses})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt ${licenses})
