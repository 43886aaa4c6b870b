# These tests run the programs as a user does. They build the examples themselves, against an
# installed package; here, one is linked to the emulated GPU, and the linter gets to see the others.
set(examples ${PROJECT_SOURCE_DIR}/examples)
add_library(examples_to_lint OBJECT EXCLUDE_FROM_ALL
  ${examples}/lora.cc ${examples}/mlp.cc ${examples}/moe.cc)
tessera_configure(examples_to_lint)
set_target_properties(examples_to_lint PROPERTIES UNITY_BUILD OFF)
if(TARGET tessera_emulated)
  add_executable(custom_emulated
    ${examples}/custom.cc ${examples}/lion.cu ${examples}/squared_relu.cu)
  tessera_configure(custom_emulated)
  tessera_emulate_kernels(custom_emulated)
  target_compile_options(custom_emulated PRIVATE -O0)
  target_link_libraries(custom_emulated PRIVATE tessera_emulated)
endif()

find_program(TESSERA_PYTEST NAMES pytest-3 pytest)
if(NOT TESSERA_PYTEST)
  message(WARNING "Without pytest, the commands are not tested")
  return()
endif()

file(GLOB files CONFIGURE_DEPENDS test_*.py)
list(FILTER files EXCLUDE REGEX test_hub)
set(pytest ${TESSERA_PYTEST} -q -p no:cacheprovider --bin=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  string(REPLACE test_ command_ name ${name})
  add_test(NAME ${name} COMMAND ${pytest} ${file})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1800 ENVIRONMENT "${TESSERA_TEST_ENVIRONMENT}")
endforeach()

add_test(NAME command_exhaustive CONFIGURATIONS Full
  COMMAND ${pytest} -m "exhaustive or hub" ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(command_exhaustive PROPERTIES
  TIMEOUT 3600 ENVIRONMENT "${TESSERA_TEST_ENVIRONMENT}")
