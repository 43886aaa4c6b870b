# These tests run the programs as a user does.
find_program(TESSERA_PYTEST NAMES pytest-3 pytest)
if(NOT TESSERA_PYTEST)
  message(WARNING "Without pytest, the commands are not tested")
  return()
endif()

file(GLOB files CONFIGURE_DEPENDS test_*.py)
list(FILTER files EXCLUDE REGEX test_hub)
set(pytest ${TESSERA_PYTEST} -q -p no:cacheprovider --bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  string(REPLACE test_ command_ name ${name})
  add_test(NAME ${name} COMMAND ${pytest} ${file})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1800 ENVIRONMENT "${TESSERA_TEST_ENVIRONMENT}")
endforeach()

add_test(NAME command_exhaustive CONFIGURATIONS Full
  COMMAND ${pytest} -m exhaustive ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(command_exhaustive PROPERTIES
  TIMEOUT 3600 ENVIRONMENT "${TESSERA_TEST_ENVIRONMENT}")
