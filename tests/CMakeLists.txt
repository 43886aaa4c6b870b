find_package(GTest REQUIRED)
include(Suites)

# Defines the library `tessera_emulated` where the toolkit's headers are there to stand behind.
if(TESSERA_WITH_CUDA)
  add_subdirectory(emulator)
endif()

if(TARGET tessera_emulated)
  add_executable(tessera_command_emulated)
  target_link_libraries(tessera_command_emulated PRIVATE tessera_cli tessera_emulated)
  set_target_properties(tessera_command_emulated PROPERTIES OUTPUT_NAME tessera-emulated)
endif()

add_subdirectory(support)
add_subdirectory(tensor)
add_subdirectory(collectives)
add_subdirectory(autograd)
add_subdirectory(models)
add_subdirectory(runtime)
add_subdirectory(command)
add_subdirectory(fuzz)
