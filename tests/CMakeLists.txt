find_package(GTest REQUIRED)
include(Suites)

# Defines the library `tessera_emulated` where the toolkit's headers are there to stand behind.
if(TESSERA_WITH_CUDA AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/emulator/CMakeLists.txt)
  add_subdirectory(emulator)
endif()

add_subdirectory(support)
add_subdirectory(tensor)
