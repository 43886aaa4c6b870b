# Everything comes from the system or from a conda environment; the build downloads nothing.
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS C)
find_package(absl REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)

# Debian's package file for oneDNN demands OpenCL's headers, which Tessera has no use for.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
add_library(tessera_dnnl INTERFACE)
target_include_directories(tessera_dnnl SYSTEM INTERFACE ${DNNL_INCLUDE_DIR})
target_link_libraries(tessera_dnnl INTERFACE ${DNNL_LIBRARY})

# oneDNN's fp32 product is tuned for x86 only.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  option(TESSERA_CBLAS "Multiply fp32 matrices with CBLAS instead of oneDNN" OFF)
else()
  option(TESSERA_CBLAS "Multiply fp32 matrices with CBLAS instead of oneDNN" ON)
endif()
if(TESSERA_CBLAS)
  find_package(BLAS REQUIRED)
  target_link_libraries(tessera_dnnl INTERFACE BLAS::BLAS)
  target_compile_definitions(tessera_dnnl INTERFACE TESSERA_WITH_CBLAS)
endif()
