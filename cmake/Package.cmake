# The two shared libraries, the install rules, and the target `archive`.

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

castiron_shared_library(runtime castiron_runtime base plan runtime)
castiron_shared_library(castiron castiron base plan runtime compiler)

set(castiron_products castiron_program castiron_shared_castiron castiron_shared_runtime)
set_target_properties(${castiron_products} PROPERTIES INSTALL_RPATH $ORIGIN/../lib)

install(TARGETS castiron_program RUNTIME_DEPENDENCY_SET castiron_needs RUNTIME DESTINATION bin)
install(TARGETS castiron_shared_castiron castiron_shared_runtime EXPORT castiron-config LIBRARY DESTINATION lib)
install(EXPORT castiron-config NAMESPACE castiron:: DESTINATION lib/cmake/castiron)
install(DIRECTORY include/castiron DESTINATION include)
install(DIRECTORY docs examples DESTINATION share/castiron PATTERN __pycache__ EXCLUDE)
install(FILES README.md LICENSE DESTINATION share/castiron)

# The component `bundle` is the libraries that a bare system lacks, with their licences.
install(RUNTIME_DEPENDENCY_SET castiron_needs
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|z|gcc_s|stdc\\+\\+)\\.so"
        LIBRARY DESTINATION lib COMPONENT bundle EXCLUDE_FROM_ALL)
foreach(package libcli11-dev libflatbuffers-dev libfmt-dev libhwy-dev libleveldb-dev libprotobuf-dev libsnappy-dev
                libminizip-dev libstb-dev libxxhash-dev nlohmann-json3-dev)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION share/castiron/licenses RENAME ${package}.txt
          COMPONENT bundle EXCLUDE_FROM_ALL OPTIONAL)
endforeach()

set(castiron_archive castiron-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
add_custom_target(
  archive
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${castiron_archive}
  COMMAND ${CMAKE_COMMAND} --install . --prefix ${castiron_archive} --strip
  COMMAND ${CMAKE_COMMAND} --install . --prefix ${castiron_archive} --component bundle
  COMMAND ${CMAKE_COMMAND} -E tar czf ${castiron_archive}.tar.gz ${castiron_archive}
  COMMAND ${CMAKE_COMMAND} -E echo "wrote ${PROJECT_BINARY_DIR}/${castiron_archive}.tar.gz"
  DEPENDS ${castiron_products}
  VERBATIM)
