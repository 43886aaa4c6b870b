tessera_objects(cli
  cli/config_file.cc cli/flag.cc cli/main.cc cli/parse.cc cli/train_command.cc cli/train_flags.cc)
target_link_libraries(tessera_cli PRIVATE CLI11::CLI11 tomlplusplus::tomlplusplus)
target_compile_definitions(tessera_cli PRIVATE TESSERA_VERSION="${PROJECT_VERSION}")
# None of this runs during a step, and the two parsers are slow to optimise.
target_compile_options(tessera_cli PRIVATE -O1)

add_executable(tessera_command)
target_link_libraries(tessera_command PRIVATE tessera_cli tessera)
set_target_properties(tessera_command PROPERTIES OUTPUT_NAME tessera)
