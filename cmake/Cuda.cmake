# Finds the CUDA headers and NVRTC in toolkits of CUDA 12 and 13, or else installs NVIDIA's wheels of both into the
# build folder. Nothing links against CUDA: the driver and NVRTC are opened at run time.
#
# Gives the target castiron_cuda_headers (cuda.h, nvrtc.h), and CASTIRON_NVRTC_DIRS, the folders that hold NVRTC.

option(CASTIRON_CUDA_WHEELS "Take CUDA from NVIDIA's wheels even if a toolkit is installed" OFF)
set(CASTIRON_NVRTC_PATH "" CACHE STRING "For a build that other machines run: their folders of NVRTC, joined by colons")
set(castiron_cuda_wheels nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cuda-nvrtc-cu12==12.9.86)

# Sets CASTIRON_NVRTC_DIRS from the folders that have NVRTC, and castiron_cuda_include from the first of them that
# has the headers too.
function(castiron_find_cuda)
  foreach(root IN LISTS ARGN)
    foreach(lib lib64 lib)
      if(EXISTS ${root}/${lib}/libnvrtc.so.13 OR EXISTS ${root}/${lib}/libnvrtc.so.12)
        list(APPEND folders ${root}/${lib})
        if(NOT headers AND EXISTS ${root}/include/cudaTypedefs.h AND EXISTS ${root}/include/nvrtc.h)
          set(headers ${root}/include)
        endif()
      endif()
    endforeach()
  endforeach()
  set(castiron_cuda_include ${headers} PARENT_SCOPE)
  list(JOIN folders ":" folders)
  set(CASTIRON_NVRTC_DIRS ${folders} PARENT_SCOPE)
endfunction()

function(castiron_install_cuda_wheels folder)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  message(STATUS "No CUDA toolkit in use: installing NVIDIA's wheels (180 MB) into ${folder}")
  # The folder takes its name only when it is complete, so an interrupted download is repeated.
  file(REMOVE_RECURSE ${folder} ${folder}.partial)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env PIP_ROOT_USER_ACTION=ignore
                          ${Python3_EXECUTABLE} -m pip install --quiet --disable-pip-version-check --no-deps
                          --only-binary :all: --target ${folder}.partial ${castiron_cuda_wheels}
                  RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "pip could not install NVIDIA's wheels. Run scripts/setup and check the network, or pass "
                        "-DCUDAToolkit_ROOT=FOLDER for a toolkit of CUDA 12 or 13.")
  endif()
  file(RENAME ${folder}.partial ${folder})
endfunction()

if(NOT CASTIRON_CUDA_WHEELS)
  castiron_find_cuda(${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda-13.0 /usr/local/cuda-13
                     /usr/local/cuda /usr/local/cuda-12 /opt/cuda)
endif()
if(NOT castiron_cuda_include)
  set(castiron_wheel_folder ${PROJECT_BINARY_DIR}/cuda-wheels)
  if(NOT EXISTS ${castiron_wheel_folder}/nvidia/cuda_nvrtc)
    castiron_install_cuda_wheels(${castiron_wheel_folder})
  endif()
  castiron_find_cuda(${castiron_wheel_folder}/nvidia/cu13 ${castiron_wheel_folder}/nvidia/cuda_nvrtc)
endif()
# This machine's folders mean nothing on one of another kind.
if(CASTIRON_NVRTC_PATH OR CMAKE_CROSSCOMPILING)
  set(CASTIRON_NVRTC_DIRS ${CASTIRON_NVRTC_PATH})
endif()
message(STATUS "NVRTC: ${CASTIRON_NVRTC_DIRS}")

add_library(castiron_cuda_headers INTERFACE)
target_include_directories(castiron_cuda_headers SYSTEM INTERFACE ${castiron_cuda_include})
