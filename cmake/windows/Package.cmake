# castiron_runtime.dll, its install rules, and the target `archive`, which makes the zip.

# The DLL exports the functions that c_api.h declares before those of the compiler, and nothing else.
set(header ${PROJECT_SOURCE_DIR}/include/castiron/c_api.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} declarations)
string(REGEX REPLACE "The rest is in libcastiron.*" "" declarations "${declarations}")
string(REGEX MATCHALL "castiron_[a-z_]+\\(" functions "${declarations}")
list(TRANSFORM functions REPLACE "\\(" "")
list(REMOVE_DUPLICATES functions)
list(JOIN functions "\n" functions)
set(exports ${PROJECT_BINARY_DIR}/generated/castiron_runtime.def)
file(CONFIGURE OUTPUT ${exports} CONTENT "EXPORTS\n${functions}\n")

add_library(castiron_shared_runtime SHARED ${exports})
add_library(castiron::runtime ALIAS castiron_shared_runtime)
target_link_libraries(castiron_shared_runtime PRIVATE castiron_runtime)
target_include_directories(castiron_shared_runtime INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                             $<INSTALL_INTERFACE:include>)
# lld writes an import library in Microsoft's format, which MinGW reads too.
set_target_properties(castiron_shared_runtime PROPERTIES OUTPUT_NAME castiron_runtime EXPORT_NAME runtime PREFIX ""
                      IMPORT_PREFIX "" IMPORT_SUFFIX .lib LINKER_LANGUAGE CXX)
# The stack is as small as that of a program from MSVC, so that the tests show that it is enough.
target_link_options(castiron_run PRIVATE -municode LINKER:--stack,1048576)

install(TARGETS castiron_shared_runtime EXPORT castiron-runtime RUNTIME DESTINATION bin ARCHIVE DESTINATION lib)
install(TARGETS castiron_run RUNTIME DESTINATION bin)
install(FILES ${header} include/castiron/dtypes.h include/castiron/plugin.h DESTINATION include/castiron)

include(CMakePackageConfigHelpers)
set(version_file ${PROJECT_BINARY_DIR}/packages/castiron-runtime-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY AnyNewerVersion)
install(FILES ${version_file} DESTINATION lib/cmake/castiron-runtime)
install(EXPORT castiron-runtime NAMESPACE castiron:: FILE castiron-runtime-config.cmake
        DESTINATION lib/cmake/castiron-runtime)

install(FILES LICENSE DESTINATION share/castiron)
foreach(package libflatbuffers-dev libfmt-dev libhwy-dev libxxhash-dev gcc-mingw-w64-base mingw-w64-common)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION share/castiron/licenses RENAME ${package}.txt
          OPTIONAL)
endforeach()

set(folder castiron-runtime-${PROJECT_VERSION}-windows-${CMAKE_SYSTEM_PROCESSOR})
add_custom_target(
  archive
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${folder}
  COMMAND ${CMAKE_COMMAND} --install . --prefix ${folder} --strip
  COMMAND ${CMAKE_COMMAND} -E tar cf ${folder}.zip --format=zip ${folder}
  COMMAND ${CMAKE_COMMAND} -E echo "wrote ${PROJECT_BINARY_DIR}/${folder}.zip"
  DEPENDS castiron_shared_runtime castiron_run
  VERBATIM)
