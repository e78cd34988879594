# Builds the tests of all code that has a vector path, for an emulator to run. The program needs no library that was
# compiled for the emulated processor.
cmake_minimum_required(VERSION 3.22)
project(emulated_tests LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(root ${PROJECT_SOURCE_DIR}/../../..)
set(gtest /usr/src/googletest/googletest)
include(${root}/lib/cmake/kernels.cmake)

add_executable(emulated_tests
  ../kernels/kernels_test.cpp ../codec/patch_test.cpp ../codec/picture_test.cpp ${root}/lib/src/codec/patch.cpp
  ${root}/lib/src/codec/picture.cpp ${gtest}/src/gtest-all.cc ${gtest}/src/gtest_main.cc)
set_target_properties(emulated_tests PROPERTIES UNITY_BUILD ON)
target_include_directories(emulated_tests PRIVATE ${root}/lib/src ${root}/lib/include .. ${gtest} ${gtest}/include)
add_kernels(emulated_tests)
