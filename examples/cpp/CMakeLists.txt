cmake_minimum_required(VERSION 3.22)
project(walk LANGUAGES CXX)

find_package(replaydb REQUIRED)
add_executable(walk walk.cpp)
target_link_libraries(walk PRIVATE replaydb::replaydb)
