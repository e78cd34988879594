find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(unit_tests ${sources})
set_target_properties(unit_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(unit_tests PRIVATE ${PROJECT_SOURCE_DIR}/lib/src .)
target_link_libraries(unit_tests PRIVATE replaydb GTest::gtest_main)
add_test(NAME unit_tests COMMAND unit_tests)

if(REPLAYDB_SANITIZE MATCHES fuzzer)
  add_executable(fuzz_decoders fuzz/main.cpp)
  target_include_directories(fuzz_decoders PRIVATE ${PROJECT_SOURCE_DIR}/lib/src .)
  target_link_libraries(fuzz_decoders PRIVATE replaydb)
  target_link_options(fuzz_decoders PRIVATE -fsanitize=fuzzer)
endif()

# These sources are built elsewhere. They are listed here so that clang-tidy sees them.
file(GLOB_RECURSE others ${PROJECT_SOURCE_DIR}/tests/crash/*.cpp ${PROJECT_SOURCE_DIR}/examples/*.cpp)
add_library(linted_only OBJECT EXCLUDE_FROM_ALL ${others} fuzz/main.cpp)
target_include_directories(linted_only PRIVATE ${PROJECT_SOURCE_DIR}/lib/src .)
target_link_libraries(linted_only PRIVATE replaydb)
