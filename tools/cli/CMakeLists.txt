set(hint "Install it with: sudo apt-get install libcli11-dev libfmt-dev nlohmann-json3-dev libstb-dev")
foreach(header CLI/CLI.hpp fmt/format.h nlohmann/json.hpp stb/stb_image_write.h)
  string(MAKE_C_IDENTIFIER "REPLAYDB_${header}_DIR" directory)
  find_path(${directory} ${header})
  if(NOT ${directory})
    message(FATAL_ERROR "The replaydb command needs <${header}>. ${hint}")
  endif()
  list(APPEND header_directories ${${directory}})
endforeach()

add_executable(replaydb-cli
  main.cpp
  checkpoint.cpp clear.cpp compact.cpp copy.cpp episodes.cpp export.cpp info.cpp merge.cpp plan.cpp prune.cpp
  report.cpp resize.cpp show.cpp verify.cpp watch.cpp
  support/arguments.cpp support/charts.cpp support/contact_sheet.cpp support/episode_list.cpp support/npy.cpp
  support/output.cpp support/png.cpp support/report_page.cpp support/selection.cpp support/step_walk.cpp
  support/stores.cpp support/terminal.cpp support/text.cpp support/values.cpp)

# One translation unit, since parsing CLI11 and the JSON library is most of the work.
set_target_properties(replaydb-cli PROPERTIES OUTPUT_NAME replaydb UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(support/png.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_features(replaydb-cli PRIVATE cxx_std_20)
target_compile_definitions(replaydb-cli PRIVATE FMT_HEADER_ONLY)
# The hot loops are in the library.
target_compile_options(replaydb-cli PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
target_include_directories(replaydb-cli PRIVATE . ${PROJECT_SOURCE_DIR}/lib/src)
target_include_directories(replaydb-cli SYSTEM PRIVATE ${header_directories})
target_link_libraries(replaydb-cli PRIVATE replaydb::replaydb)

if(SKBUILD)
  install(TARGETS replaydb-cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS replaydb-cli RUNTIME DESTINATION bin)
endif()
