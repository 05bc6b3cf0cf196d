# The two shared libraries, the install rules, and the target `archive`, which makes both archives.

# castiron_shared_library(NAME FILE_NAME layer...)
# Makes castiron::NAME from all the code of the layers, which define the public API, and whatever they use.
function(castiron_shared_library name file_name)
  set(target castiron_shared_${name})
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  add_library(${target} SHARED)
  add_library(castiron::${name} ALIAS ${target})
  foreach(layer IN LISTS ARGN)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:castiron_${layer}>)
    target_link_libraries(${target} PRIVATE castiron_${layer})
  endforeach()
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                 $<INSTALL_INTERFACE:include>)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports},--no-undefined,--gc-sections)
  set_target_properties(
    ${target}
    PROPERTIES OUTPUT_NAME ${file_name}
               EXPORT_NAME ${name}
               SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
               LINKER_LANGUAGE CXX
               LINK_DEPENDS ${exports}
               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endfunction()

# castiron_install_library(NAME PACKAGE COMPONENT DESCRIPTION)
# Installs castiron::NAME as a package of its own, for CMake and for pkg-config.
function(castiron_install_library name package component description)
  set(target castiron_shared_${name})
  install(TARGETS ${target} EXPORT ${package} LIBRARY DESTINATION lib COMPONENT ${component})
  install(EXPORT ${package} NAMESPACE castiron:: FILE ${package}-targets.cmake DESTINATION lib/cmake/${package}
          COMPONENT ${component})
  get_target_property(library ${target} OUTPUT_NAME)
  set(folder ${PROJECT_BINARY_DIR}/packages)
  configure_file(cmake/package.pc.in ${folder}/${package}.pc @ONLY)
  configure_file(cmake/config.cmake.in ${folder}/${package}-config.cmake @ONLY)
  write_basic_package_version_file(${folder}/${package}-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${folder}/${package}.pc DESTINATION lib/pkgconfig COMPONENT ${component})
  install(FILES ${folder}/${package}-config.cmake ${folder}/${package}-config-version.cmake
          DESTINATION lib/cmake/${package} COMPONENT ${component})
endfunction()

set(CASTIRON_LICENSES /usr/share/doc CACHE PATH "Holds PACKAGE/copyright for each library, by its name in Debian")

# castiron_bundle(COMPONENT PREFIX TARGET package...)
# Makes a component of the libraries that the target needs and a bare system lacks, with their licences.
function(castiron_bundle component prefix target)
  cmake_path(SET lib NORMALIZE ${prefix}/lib)
  cmake_path(SET licenses NORMALIZE ${prefix}/share/castiron/licenses)
  # CMake gathers dependencies only while it installs a target, and nothing installs this component.
  install(TARGETS ${target} RUNTIME_DEPENDENCY_SET ${component} DESTINATION unused COMPONENT unused EXCLUDE_FROM_ALL)
  install(RUNTIME_DEPENDENCY_SET ${component}
          PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|z|gcc_s|stdc\\+\\+)\\.so"
          LIBRARY DESTINATION ${lib} COMPONENT ${component} EXCLUDE_FROM_ALL)
  foreach(package IN LISTS ARGN)
    install(FILES ${CASTIRON_LICENSES}/${package}/copyright DESTINATION ${licenses}
            RENAME ${package}.txt COMPONENT ${component} EXCLUDE_FROM_ALL OPTIONAL)
  endforeach()
endfunction()

# castiron_install_provider(PREFIX COMPONENT [EXCLUDE_FROM_ALL])
# Installs the execution provider for ONNX Runtime, if it is built. It holds inline code of that project's.
macro(castiron_install_provider prefix component)
  if(CASTIRON_ONNXRUNTIME)
    set_target_properties(castiron_onnxruntime PROPERTIES ${castiron_relocatable})
    install(TARGETS castiron_onnxruntime LIBRARY DESTINATION ${prefix}/lib COMPONENT ${component} ${ARGN})
    install(FILES ${PROJECT_SOURCE_DIR}/cmake/licenses/onnxruntime.txt DESTINATION ${prefix}/share/castiron/licenses
            COMPONENT ${component} ${ARGN})
    list(APPEND castiron_products castiron_onnxruntime)
  endif()
endmacro()

# castiron_archive(NAME component...)
function(castiron_archive name)
  set(folder ${name}-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  foreach(component IN LISTS ARGN)
    list(APPEND installs COMMAND ${CMAKE_COMMAND} --install . --prefix ${folder} --strip --component ${component})
  endforeach()
  add_custom_target(
    ${name}-archive
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${folder}
    ${installs}
    COMMAND ${CMAKE_COMMAND} -E tar czf ${folder}.tar.gz ${folder}
    COMMAND ${CMAKE_COMMAND} -E echo "wrote ${PROJECT_BINARY_DIR}/${folder}.tar.gz"
    DEPENDS ${castiron_products}
    VERBATIM)
  add_dependencies(archive ${name}-archive)
endfunction()

add_custom_target(archive)
include(CMakePackageConfigHelpers)
# Unlike RUNPATH, RPATH also finds what the bundled libraries themselves need.
set(castiron_relocatable INSTALL_RPATH $ORIGIN/../lib LINK_FLAGS -Wl,--disable-new-dtags)

castiron_shared_library(runtime castiron_runtime base plan runtime)
set(castiron_products castiron_shared_runtime castiron_run)
set_target_properties(${castiron_products} PROPERTIES ${castiron_relocatable})
castiron_install_library(runtime castiron-runtime runtime "Runs Castiron's plans")
install(TARGETS castiron_run RUNTIME DESTINATION bin COMPONENT runtime)
install(DIRECTORY include/castiron DESTINATION include COMPONENT runtime
        REGEX "(compiler|network)\\.h" EXCLUDE)
install(FILES LICENSE DESTINATION share/castiron COMPONENT runtime)
set(castiron_runtime_credits libflatbuffers-dev libfmt-dev libhwy-dev libxxhash-dev)
castiron_bundle(runtime_bundle . castiron_shared_runtime ${castiron_runtime_credits})
castiron_archive(castiron-runtime runtime runtime_bundle)

if(CASTIRON_RUNTIME_ONLY)
  return()
endif()

castiron_shared_library(castiron castiron base plan runtime compiler)
list(APPEND castiron_products castiron_program castiron_messages castiron_shared_castiron)
set_target_properties(${castiron_products} PROPERTIES ${castiron_relocatable})
castiron_install_library(castiron castiron compiler "Compiles neural networks to plans, and runs them")
install(FILES include/castiron/compiler.h include/castiron/network.h DESTINATION include/castiron COMPONENT compiler)
install(TARGETS castiron_program RUNTIME DESTINATION bin COMPONENT compiler)
install(TARGETS castiron_messages LIBRARY DESTINATION lib COMPONENT compiler NAMELINK_SKIP)
# Triton looks for NAME/libtriton_NAME.so in its folder of backends.
set_target_properties(castiron_triton PROPERTIES INSTALL_RPATH $ORIGIN:$ORIGIN/../../lib LINK_FLAGS -Wl,--disable-new-dtags)
install(TARGETS castiron_triton LIBRARY DESTINATION backends/castiron COMPONENT compiler)
list(APPEND castiron_products castiron_triton)
castiron_install_provider(. compiler)
install(DIRECTORY docs examples DESTINATION share/castiron COMPONENT compiler PATTERN __pycache__ EXCLUDE)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md DESTINATION share/castiron COMPONENT compiler)
if(CASTIRON_TESTS)
  # So that users can test a card of their own. The tests find NVRTC and the libraries as the program does.
  set_target_properties(compiler_tests PROPERTIES ${castiron_relocatable})
  install(TARGETS compiler_tests RUNTIME DESTINATION libexec COMPONENT gpu_tests EXCLUDE_FROM_ALL)
  install(PROGRAMS scripts/test-gpu DESTINATION libexec COMPONENT gpu_tests EXCLUDE_FROM_ALL)
endif()

set(castiron_credits ${castiron_runtime_credits} libcli11-dev libleveldb-dev libprotobuf-dev libsnappy-dev
                     libexif-dev libminizip-dev libstb-dev nlohmann-json3-dev)
castiron_bundle(compiler_bundle . castiron_program ${castiron_credits} libgtest-dev)

castiron_archive(castiron runtime compiler compiler_bundle gpu_tests)
if(CASTIRON_TESTS)
  add_dependencies(castiron-archive compiler_tests)
endif()
