# All that a build from source needs, without root. Activate it, and then run `pip install .`
name: replaydb
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.10,<3.14
  - pip
  - cxx-compiler
  - binutils  # for ar, which cxx-compiler does not put on the PATH
  - cmake
  - ninja
  - lmdb=0.9  # 1.0 has another file format
  - lz4-c
  - libjpeg-turbo
  - liburing
  - libboost-headers
  - xxhash
  - fmt
  - nlohmann_json
  - cli11
  - libpng
