tessera_objects(models
  gpt2.cc open_model.cc parallel_plans.cc presets.cc
  decoder/attention.cc decoder/block.cc decoder/decoder.cc decoder/gated_mlp.cc decoder/rope_cache.cc
  hub/architectures.cc hub/config_reader.cc hub/decoder_keys.cc hub/expert_keys.cc
  hub/rope_keys.cc hub/weights.cc
  families/gemma.cc families/gpt2.cc families/llama.cc families/mistral.cc families/mixtral.cc
  families/olmo2.cc families/phi3.cc families/qwen.cc families/qwen3_moe.cc families/smollm3.cc)
target_link_libraries(tessera_models PRIVATE nlohmann_json::nlohmann_json)
tessera_include(tessera_core models)

# Each preset is a folder that transformers can load too, and a learning rate. They are compiled in.
set(first_presets
  tiny:3e-3 small:1e-3 llama-1m:3e-3 llama-32m:1e-3 gpt2-124m:6e-4 qwen2.5-1.5b:3e-4 llama3-8b:3e-4)
set(later_presets
  qwen3-8b:3e-4 mistral-7b:3e-4 gemma2-2b:3e-4 gemma3-1b:3e-4 phi3-mini:3e-4 olmo2-7b:3e-4
  smollm3-3b:3e-4 llama3-70b:1.5e-4 mixtral-8x7b:3e-4 qwen3-30b-a3b:3e-4)
set(table "")
foreach(preset IN LISTS first_presets later_presets)
  set(yields false)
  if(preset IN_LIST later_presets)
    set(yields true)
  endif()
  string(REPLACE : ";" preset ${preset})
  list(POP_FRONT preset name rate)
  file(READ presets/${name}/config.json config)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS presets/${name}/config.json)
  string(APPEND table "Preset{\"${name}\", ${rate}, ${yields}, R\"(${config})\"},\n")
endforeach()
file(CONFIGURE OUTPUT presets.inc CONTENT "${table}" @ONLY)
target_include_directories(tessera_models PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
