foreach(program IN ITEMS emulator_test emulator_nccl_test)
  add_executable(${program})
  tessera_configure(${program})
  target_compile_options(${program} PRIVATE -O0)
  target_link_libraries(${program} PRIVATE tessera_emulated GTest::gmock GTest::gtest)
endforeach()

target_sources(emulator_test PRIVATE
  cublas_test.cc cublaslt_test.cc cudnn_test.cc kernel_test.cu memory_test.cu nccl_rules_test.cc
  nvml_test.cc settings_test.cc stream_test.cc virtual_memory_test.cu)
target_link_libraries(emulator_test PRIVATE GTest::gtest_main)
tessera_emulate_kernels(emulator_test)
tessera_test(emulator emulator_test)

target_sources(emulator_nccl_test PRIVATE nccl_test.cc)
target_link_libraries(emulator_nccl_test PRIVATE MPI::MPI_CXX)
tessera_test(emulator_nccl emulator_nccl_test RANKS 3)
