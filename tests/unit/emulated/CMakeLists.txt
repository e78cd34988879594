# The tests of all that has a vector path, in a program that needs no library of its target's.
cmake_minimum_required(VERSION 3.22)
project(emulated_tests LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(root ${PROJECT_SOURCE_DIR}/../../..)
set(gtest /usr/src/googletest/googletest)
include(${root}/lib/cmake/kernels.cmake)

add_executable(emulated_tests
  ../kernels_test.cpp ../patch_test.cpp ../picture_test.cpp ${root}/lib/src/codec/patch.cpp
  ${root}/lib/src/codec/picture.cpp ${gtest}/src/gtest-all.cc ${gtest}/src/gtest_main.cc)
set_target_properties(emulated_tests PROPERTIES UNITY_BUILD ON)
target_include_directories(emulated_tests PRIVATE ${root}/lib/src ${root}/lib/include ${gtest} ${gtest}/include)
add_kernels(emulated_tests)
