tessera_objects(models
  gpt2.cc llama.cc open_model.cc presets.cc hub/architectures.cc hub/config_reader.cc hub/weights.cc)
target_link_libraries(tessera_models PRIVATE nlohmann_json::nlohmann_json)
tessera_include(tessera_core models)

# Each preset is a folder that transformers can load too, and a learning rate. They are compiled in.
set(table "")
foreach(preset IN ITEMS
    tiny:3e-3 small:1e-3 llama-1m:3e-3 llama-32m:1e-3
    gpt2-124m:6e-4 qwen2.5-1.5b:3e-4 llama3-8b:3e-4)
  string(REPLACE : ";" preset ${preset})
  list(POP_FRONT preset name rate)
  file(READ presets/${name}/config.json config)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS presets/${name}/config.json)
  string(APPEND table "Preset{\"${name}\", ${rate}, R\"(${config})\"},\n")
endforeach()
file(CONFIGURE OUTPUT presets.inc CONTENT "${table}" @ONLY)
target_include_directories(tessera_models PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
