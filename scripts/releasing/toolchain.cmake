# Builds with what install-tools has put into $CASTIRON_RELEASE_TOOLS, and with none of the system's libraries.
set(tools $ENV{CASTIRON_RELEASE_TOOLS})
set(CMAKE_C_COMPILER ${tools}/toolchain/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${tools}/toolchain/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)

list(APPEND CMAKE_PREFIX_PATH ${tools}/toolchain)
set(CMAKE_BUILD_RPATH ${tools}/toolchain/lib)
set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)
set(CASTIRON_LICENSES ${tools}/licenses CACHE PATH "")
set(CASTIRON_NVRTC_PATH /usr/local/cuda/lib64:/opt/cuda/lib64 CACHE STRING "")

# This linker would look for the libraries that a library needs only inside its sysroot.
set(indirect -Wl,-rpath-link,${tools}/oldest/lib:${tools}/toolchain/lib)
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-L${tools}/link -Wl,--exclude-libs,libstdc++.a ${indirect}")
endforeach()
