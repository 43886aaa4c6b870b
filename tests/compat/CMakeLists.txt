# Programs written against release 0.1.0. tests/command/test_compatibility.py builds them against
# the installed package. If one of them breaks, fix Tessera: nothing in this folder is ever edited,
# except to add the programs of a later release.
cmake_minimum_required(VERSION 3.22)
project(TesseraCompatibility LANGUAGES CXX)
find_package(Tessera 0.1.0 REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_subdirectory(examples-0.1.0)  # As in commit 638f966.

add_executable(own_names own_names.cc member_order.cc)
target_link_libraries(own_names PRIVATE tessera::tessera)
