# Everything to build and test Tessera, with no root. See docs/building.md.
name: tessera
channels:
  - conda-forge
dependencies:
  - cxx-compiler
  - cmake
  - ninja
  - openmpi  # Leave it out to use the site's own.
  - cli11
  - libabseil
  - libhwy
  - nlohmann_json
  - onednn * omp*
  - tomlplusplus
  - xxhash
  - zlib
  - pip  # The scripts fetch the cuDNN frontend's headers with it.
  # For the tests.
  - gmock
  - gtest
  - libboost-devel
  - pytest
