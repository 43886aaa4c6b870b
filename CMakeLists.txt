cmake_minimum_required(VERSION 3.22)
file(STRINGS version.h version REGEX "^#define TESSERA_VERSION_[A-Z]+ [0-9]+$")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
project(Tessera VERSION ${version} LANGUAGES CXX)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS version.h)

option(TESSERA_CUDA "Build the CUDA device if the toolkit is found" ON)
option(TESSERA_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TESSERA_WERROR "Treat warnings as errors" OFF)
set(TESSERA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()

# Most of a file's compile time goes into headers, so files are compiled in batches.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
endif()
# A parent project that names no build type would get kernels that are far too slow.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  add_compile_options(-O3)
endif()

# First, since a parent project may have modules of the same names.
list(PREPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(Dependencies)
include(TesseraKernels)
include(Cuda)
include(Layers)

foreach(layer IN LISTS TESSERA_LAYERS)
  add_subdirectory(${layer})
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  include(Install)
endif()

if(TESSERA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
