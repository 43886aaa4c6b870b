# oneDNN's fp32 product is tuned for x86 only.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  option(TESSERA_CBLAS "Multiply fp32 matrices with CBLAS instead of oneDNN" OFF)
else()
  option(TESSERA_CBLAS "Multiply fp32 matrices with CBLAS instead of oneDNN" ON)
endif()
include(TesseraDependencies)

# These are needed only to build.
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
