# Finds the CUDA 13 headers and NVRTC in a toolkit, or else installs NVIDIA's wheels into the build folder.
# Nothing links against CUDA: the driver and NVRTC are opened at run time.
#
# Gives the target castiron_cuda_headers (cuda.h, nvrtc.h) and CASTIRON_NVRTC_DIR, which holds libnvrtc.so.13.

option(CASTIRON_CUDA_WHEELS "Take CUDA from NVIDIA's wheels even if a toolkit is installed" OFF)
set(castiron_cuda_wheels nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96)

# Sets castiron_cuda_include and CASTIRON_NVRTC_DIR from the first folder that holds all three files.
function(castiron_find_cuda)
  foreach(root IN LISTS ARGN)
    foreach(lib lib64 lib)
      if(EXISTS ${root}/include/cuda.h AND EXISTS ${root}/include/nvrtc.h AND EXISTS ${root}/${lib}/libnvrtc.so.13)
        set(castiron_cuda_include ${root}/include PARENT_SCOPE)
        set(CASTIRON_NVRTC_DIR ${root}/${lib} PARENT_SCOPE)
        return()
      endif()
    endforeach()
  endforeach()
endfunction()

function(castiron_install_cuda_wheels folder)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  message(STATUS "No CUDA 13 toolkit in use: installing NVIDIA's wheels (90 MB) into ${folder}")
  # The folder takes its name only when it is complete, so an interrupted download is repeated.
  file(REMOVE_RECURSE ${folder} ${folder}.partial)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env PIP_ROOT_USER_ACTION=ignore
                          ${Python3_EXECUTABLE} -m pip install --quiet --disable-pip-version-check --no-deps
                          --only-binary :all: --target ${folder}.partial ${castiron_cuda_wheels}
                  RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "pip could not install NVIDIA's wheels. Run scripts/setup and check the network, or pass "
                        "-DCUDAToolkit_ROOT=FOLDER for a CUDA 13 toolkit.")
  endif()
  file(RENAME ${folder}.partial ${folder})
endfunction()

if(NOT CASTIRON_CUDA_WHEELS)
  castiron_find_cuda(${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda-13.0 /usr/local/cuda-13
                     /usr/local/cuda /opt/cuda)
endif()
if(NOT castiron_cuda_include)
  set(castiron_wheel_folder ${PROJECT_BINARY_DIR}/cuda-wheels)
  if(NOT EXISTS ${castiron_wheel_folder})
    castiron_install_cuda_wheels(${castiron_wheel_folder})
  endif()
  castiron_find_cuda(${castiron_wheel_folder}/nvidia/cu13)
endif()
message(STATUS "NVRTC: ${CASTIRON_NVRTC_DIR}")

add_library(castiron_cuda_headers INTERFACE)
target_include_directories(castiron_cuda_headers SYSTEM INTERFACE ${castiron_cuda_include})
