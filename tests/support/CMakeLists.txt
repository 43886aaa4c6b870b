add_library(tessera_test_support STATIC test_device.cc values.cc)
tessera_configure(tessera_test_support)
target_link_libraries(tessera_test_support PUBLIC GTest::gmock GTest::gtest)
