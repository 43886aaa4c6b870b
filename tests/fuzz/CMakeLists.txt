# Each reader of files that come from outside. With TESSERA_FUZZ they are libFuzzer programs, which
# tools/fuzz.sh builds and runs. Otherwise they are only compiled, so that they cannot rot.
foreach(reader IN ITEMS manifest safetensors tokens)
  if(TESSERA_FUZZ)
    add_executable(${reader}_fuzzer ${reader}_fuzzer.cc)
    target_link_libraries(${reader}_fuzzer PRIVATE tessera)
    target_link_options(${reader}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${reader}_fuzzer OBJECT ${reader}_fuzzer.cc)
    target_compile_options(${reader}_fuzzer PRIVATE -O0)
  endif()
  tessera_configure(${reader}_fuzzer)
endforeach()
