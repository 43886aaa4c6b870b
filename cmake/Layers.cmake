# The layers, from the bottom up. Each is an object library, so that the tests can link the same
# objects against an emulated GPU.
set(TESSERA_LAYERS tensor collectives autograd models runtime tools)

# Includes read "tessera/tensor/tensor.h".
set(TESSERA_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${TESSERA_INCLUDE_DIR}/tessera)
foreach(entry IN LISTS TESSERA_LAYERS ITEMS tests tessera.h version.h)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${TESSERA_INCLUDE_DIR}/tessera/${entry} SYMBOLIC)
endforeach()

# What all code that includes Tessera's headers needs.
add_library(tessera_headers INTERFACE)
add_library(tessera::headers ALIAS tessera_headers)
set_target_properties(tessera_headers PROPERTIES EXPORT_NAME headers)
target_include_directories(tessera_headers INTERFACE
  $<BUILD_INTERFACE:${TESSERA_INCLUDE_DIR}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(tessera_headers INTERFACE cxx_std_20)
target_link_libraries(tessera_headers INTERFACE
  absl::function_ref absl::inlined_vector absl::status absl::statusor absl::strings
  absl::str_format Threads::Threads)
if(TESSERA_WITH_CUDA)
  target_compile_definitions(tessera_headers INTERFACE TESSERA_WITH_CUDA)
endif()
if(TESSERA_SANITIZE)
  set(flags -fsanitize=${TESSERA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_options(tessera_headers INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
  target_link_options(tessera_headers INTERFACE -fsanitize=${TESSERA_SANITIZE})
  add_library(tessera_keep_plugins OBJECT tests/support/keep_plugins.cc)
  target_link_libraries(tessera_headers INTERFACE
    $<BUILD_INTERFACE:$<TARGET_OBJECTS:tessera_keep_plugins>>)
endif()

# Gives one of the project's own targets its headers and warnings.
function(tessera_configure target)
  target_link_libraries(${target} PUBLIC tessera_headers)
  set(warnings -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${TESSERA_WERROR}>:-Werror>)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
endfunction()

# tessera_objects(<name> <source>...) makes the object library tessera_<name>.
function(tessera_objects name)
  add_library(tessera_${name} OBJECT ${ARGN})
  tessera_configure(tessera_${name})
endfunction()

# `tessera_core` is the objects of all but the GPU's code. The library `tessera` has those and the
# real GPU's, or stubs for them.
add_library(tessera_core INTERFACE)
add_library(tessera STATIC)
add_library(tessera::tessera ALIAS tessera)
target_link_libraries(tessera PUBLIC tessera_headers PRIVATE
  MPI::MPI_CXX OpenMP::OpenMP_CXX hwy::hwy tomlplusplus::tomlplusplus tessera::dnnl tessera::xxhash
  ZLIB::ZLIB)
if(TESSERA_WITH_CUDA)
  target_link_libraries(tessera PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
endif()

# tessera_include(<library> <name>) puts the objects of tessera_<name> into a library.
function(tessera_include library name)
  if(library MATCHES "^tessera(_core)?$")
    target_sources(tessera PRIVATE $<TARGET_OBJECTS:tessera_${name}>)
  endif()
  if(NOT library STREQUAL tessera)
    target_link_libraries(${library} INTERFACE tessera_${name} $<TARGET_OBJECTS:tessera_${name}>)
  endif()
endfunction()
