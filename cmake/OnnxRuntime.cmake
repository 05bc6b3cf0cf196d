# Gives the target castiron_onnxruntime_headers, which the execution provider is compiled against. Nothing links against
# ONNX Runtime. Its wheel and Debian 12 have no headers, so unless a folder is named, they come from conda-forge's package.

set(CASTIRON_ONNXRUNTIME_HEADERS "" CACHE PATH "Holds onnxruntime_cxx_api.h of ONNX Runtime 1.24 or later")

function(castiron_fetch_onnxruntime_headers folder)
  set(package onnxruntime-cpp-1.24.2-hc421db2_0_cpu)
  set(work ${folder}.partial)
  message(STATUS "Fetching ONNX Runtime's headers (20 MB) into ${folder}")
  file(REMOVE_RECURSE ${work})
  file(DOWNLOAD https://conda.anaconda.org/conda-forge/linux-64/${package}.conda ${work}/package.zip STATUS status)
  file(SHA256 ${work}/package.zip digest)
  if(NOT digest STREQUAL b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c)
    message(FATAL_ERROR "ONNX Runtime's headers did not arrive whole (${status}). Check the network, or pass "
                        "-DCASTIRON_ONNXRUNTIME_HEADERS=FOLDER, or -DCASTIRON_ONNXRUNTIME=OFF to do without the provider.")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${work}/package.zip DESTINATION ${work})
  file(ARCHIVE_EXTRACT INPUT ${work}/pkg-${package}.tar.zst DESTINATION ${work} PATTERNS include/onnxruntime/core/session)
  # The folder takes its name only when it is complete, so an interrupted download is repeated.
  file(RENAME ${work}/include/onnxruntime/core/session ${folder})
  file(REMOVE_RECURSE ${work})
endfunction()

set(castiron_onnxruntime_include ${CASTIRON_ONNXRUNTIME_HEADERS})
if(NOT castiron_onnxruntime_include)
  set(castiron_onnxruntime_include ${PROJECT_BINARY_DIR}/onnxruntime-headers)
  if(NOT EXISTS ${castiron_onnxruntime_include})
    castiron_fetch_onnxruntime_headers(${castiron_onnxruntime_include})
  endif()
endif()
add_library(castiron_onnxruntime_headers INTERFACE)
target_include_directories(castiron_onnxruntime_headers SYSTEM INTERFACE ${castiron_onnxruntime_include})
