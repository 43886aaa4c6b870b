set(collectives ${PROJECT_SOURCE_DIR}/collectives)

if(NOT TESSERA_WITH_CUDA)
  tessera_objects(cuda_absent absent.cc ${collectives}/nccl_absent.cc)
  tessera_include(tessera cuda_absent)
  return()
endif()

tessera_objects(cuda_kernels
  activation.cu attention.cu copy.cu cross_entropy.cu elementwise.cu embedding.cu gemm.cu
  general.cu norm.cu
  optimizer.cu random.cu reduce.cu rope.cu sum_rows.cu)
tessera_configure_cuda(tessera_cuda_kernels)

# The host code calls NVIDIA's libraries but links none of them...
tessera_objects(cuda_host backend.cc blas.cc check.cc queue.cc)
target_include_directories(tessera_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(tessera_cuda_host PUBLIC ${CMAKE_DL_LIBS})  # For NVTX.

# ...and this supplies them: the runtime statically, cuBLAS and NCCL on first use.
tessera_objects(cuda_libraries cublas_loader.cc shared_library.cc)
target_link_libraries(tessera_cuda_libraries PUBLIC CUDA::cudart_static ${CMAKE_DL_LIBS})
cmake_path(GET CUDA_cublas_LIBRARY PARENT_PATH cublas_folder)
target_compile_definitions(tessera_cuda_libraries PRIVATE TESSERA_CUBLAS_FOLDER="${cublas_folder}")

if(TESSERA_WITH_NCCL)
  target_sources(tessera_cuda_host PRIVATE ${collectives}/nccl_transport.cc)
  target_include_directories(tessera_cuda_host SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
  target_sources(tessera_cuda_libraries PRIVATE ${collectives}/nccl_loader.cc)
  target_include_directories(tessera_cuda_libraries SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  cmake_path(GET NCCL_LIBRARY PARENT_PATH nccl_folder)
  target_compile_definitions(tessera_cuda_libraries PRIVATE TESSERA_NCCL_FOLDER="${nccl_folder}")
else()
  target_sources(tessera_cuda_host PRIVATE ${collectives}/nccl_absent.cc)
endif()

foreach(part cuda_kernels cuda_host cuda_libraries)
  tessera_include(tessera ${part})
endforeach()
