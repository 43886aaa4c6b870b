# Native code for Ampere, Hopper and, if this nvcc knows it, Blackwell; and PTX for any other GPU
# from Hopper on.
function(tessera_default_architectures nvcc result)
  set(${result} 80-real 90)
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
  if(known MATCHES "sm_100")
    list(APPEND ${result} 100-real)
  endif()
  set(${result} ${${result}} PARENT_SCOPE)
endfunction()

# tessera_kernels(<target> <file.cu>...)
# Adds files with kernels of your own to a target. nvcc compiles them if Tessera has CUDA, and
# otherwise they are C++. Call it outside of any function, since it may enable the language.
macro(tessera_kernels target)
  target_sources(${target} PRIVATE ${ARGN})
  get_target_property(tessera_definitions tessera::headers INTERFACE_COMPILE_DEFINITIONS)
  if("TESSERA_WITH_CUDA" IN_LIST tessera_definitions)
    find_package(CUDAToolkit REQUIRED)
    if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
      set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
    endif()
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      tessera_default_architectures(${CUDAToolkit_NVCC_EXECUTABLE} CMAKE_CUDA_ARCHITECTURES)
    endif()
    enable_language(CUDA)
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
    set_source_files_properties(${ARGN} PROPERTIES
      LANGUAGE CUDA COMPILE_OPTIONS "-std=c++20;--expt-relaxed-constexpr;--extended-lambda")
  else()
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  endif()
endmacro()
