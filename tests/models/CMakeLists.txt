tessera_suite(models LIBRARIES GTest::gtest_main SOURCES decoder_test.cc)
tessera_test(models models_test)
