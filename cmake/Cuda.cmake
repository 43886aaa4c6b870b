# Sets TESSERA_WITH_CUDA, and enables the language, when there is a toolkit that works with the
# host's compiler. Sets TESSERA_WITH_NCCL and TESSERA_WITH_CUDNN when those are there as well.
set(TESSERA_WITH_CUDA OFF)
set(TESSERA_WITH_CUDNN OFF)
set(TESSERA_WITH_NCCL OFF)
if(NOT TESSERA_CUDA)
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER $ENV{CUDACXX})
endif()
find_program(CMAKE_CUDA_COMPILER nvcc
  HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No CUDA toolkit was found: building for the CPU only")
  return()
endif()

if(NOT CMAKE_CUDA_HOST_COMPILER)
  if(DEFINED ENV{CUDAHOSTCXX})
    set(CMAKE_CUDA_HOST_COMPILER $ENV{CUDAHOSTCXX})
  else()
    set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
  endif()
endif()

# enable_language() ends the configuration when it fails, so nvcc is tried first.
set(compilers "${CMAKE_CUDA_COMPILER} with ${CMAKE_CUDA_HOST_COMPILER}")
if(NOT TESSERA_WORKING_CUDA_COMPILERS STREQUAL compilers)
  set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/cuda_probe.cu)
  file(WRITE ${probe}
    "#include <cublas_v2.h>\n#include <nvtx3/nvToolsExt.h>\n#include <functional>\n"
    "static_assert(CUDART_VERSION >= 12000, \"Tessera needs CUDA 12 or later\");\n")
  execute_process(
    COMMAND ${CMAKE_CUDA_COMPILER} -ccbin ${CMAKE_CUDA_HOST_COMPILER} -std=c++20 -c ${probe}
            -o ${probe}.o
    RESULT_VARIABLE failed OUTPUT_VARIABLE complaint ERROR_VARIABLE complaint)
  if(failed)
    message(WARNING "${compilers} does not work: building for the CPU only. Set "
      "CMAKE_CUDA_HOST_COMPILER or CMAKE_CUDA_COMPILER to try another.\n${complaint}")
    return()
  endif()
  set(TESSERA_WORKING_CUDA_COMPILERS ${compilers} CACHE INTERNAL "")
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  tessera_default_architectures(${CMAKE_CUDA_COMPILER} architectures)
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "GPUs to build for; 90 includes PTX")
endif()
if(NOT DEFINED CMAKE_CUDA_COMPILER_LAUNCHER)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()
# The runtime is linked by name where it is wanted, so that tests can put another in its place.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
set(TESSERA_WITH_CUDA ON)

find_package(NCCL)
if(NCCL_FOUND)
  set(TESSERA_WITH_NCCL ON)
else()
  message(STATUS "No NCCL was found: this build can use one GPU only")
endif()

find_package(CUDNN)
if(CUDNN_FOUND)
  set(TESSERA_WITH_CUDNN ON)
else()
  message(WARNING "No cuDNN 9 with its frontend was found: attention on CUDA will not be fused, "
    "and convolution will use im2col. Set CUDNN_ROOT and CUDNN_FRONTEND_ROOT; see docs/cuda.md.")
endif()

# Gives a target of .cu files the project's nvcc options.
function(tessera_configure_cuda target)
  # The standard is named here because CMake before 3.25.2 does not know that nvcc has it.
  set(options -std=c++20 --expt-relaxed-constexpr
    -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
    -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers)
  if(TESSERA_WERROR)
    list(APPEND options --Werror=all-warnings -Xptxas=--warning-as-error -Xcompiler=-Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${options}>")
endfunction()
