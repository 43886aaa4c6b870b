# A project of its own:  cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=<Tessera's prefix>
cmake_minimum_required(VERSION 3.22)
project(TesseraExamples LANGUAGES CXX)

if(NOT TARGET tessera::tessera)
  find_package(Tessera REQUIRED)
endif()

add_executable(mlp mlp.cc)
add_executable(moe moe.cc)
add_executable(nanogpt nanogpt.cc)
add_executable(cnn cnn.cc)
add_executable(lora lora.cc)
add_executable(custom custom.cc)
tessera_kernels(custom lion.cu squared_relu.cu)

foreach(example IN ITEMS mlp moe nanogpt cnn lora custom)
  target_link_libraries(${example} PRIVATE tessera::tessera)
endforeach()
