tessera_suite(runtime EMULATED LIBRARIES tessera_test_job
  SOURCES experiment.cc toy.cc controls_test.cc graphs_test.cc memory_test.cc numerics_test.cc
    overlap_test.cc property_test.cc waits_test.cc)
target_compile_definitions(tessera_runtime_tests PRIVATE
  TESSERA_RUNTIME_SOURCE="${PROJECT_SOURCE_DIR}/runtime")

foreach(ranks IN ITEMS 1 3 4)
  tessera_test(runtime_${ranks} runtime_test RANKS ${ranks})
endforeach()
tessera_test(runtime_2_emulated runtime_test_emulated RANKS 2)

tessera_suite(misbehave EMULATED SOURCES misbehave.cc)
