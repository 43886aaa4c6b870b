# What a program that links Tessera needs. The build and the installed package both read this.
# Everything comes from the system or from a conda environment; nothing is downloaded.
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(absl REQUIRED)
find_package(hwy REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(ZLIB REQUIRED)

# Debian has no package file for xxHash, and the one for oneDNN demands OpenCL's headers.
foreach(name IN ITEMS dnnl xxhash)
  if(NOT TARGET tessera::${name})
    find_path(TESSERA_${name}_INCLUDE_DIR ${name}.h REQUIRED)
    find_library(TESSERA_${name}_LIBRARY ${name} REQUIRED)
    add_library(tessera::${name} INTERFACE IMPORTED)
    target_include_directories(tessera::${name} INTERFACE ${TESSERA_${name}_INCLUDE_DIR})
    target_link_libraries(tessera::${name} INTERFACE ${TESSERA_${name}_LIBRARY})
  endif()
endforeach()

if(TESSERA_CBLAS)
  find_package(BLAS REQUIRED)
  target_link_libraries(tessera::dnnl INTERFACE BLAS::BLAS)
  target_compile_definitions(tessera::dnnl INTERFACE TESSERA_WITH_CBLAS)
endif()
