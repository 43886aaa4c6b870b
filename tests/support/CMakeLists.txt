add_library(tessera_test_support STATIC test_device.cc values.cc)
tessera_configure(tessera_test_support)
target_link_libraries(tessera_test_support PUBLIC GTest::gmock GTest::gtest)

add_library(tessera_test_job STATIC job.cc job_main.cc)
tessera_configure(tessera_test_job)
target_link_libraries(tessera_test_job PUBLIC tessera_test_support)

target_compile_options(tessera_test_support PRIVATE -O1)
target_compile_options(tessera_test_job PRIVATE -O0)
