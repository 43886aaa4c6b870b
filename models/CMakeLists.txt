tessera_objects(models
  gpt2.cc llama.cc open_model.cc presets.cc hub/architectures.cc hub/config_reader.cc hub/weights.cc)
target_link_libraries(tessera_models PRIVATE nlohmann_json::nlohmann_json)
tessera_include(tessera_core models)
