add_executable(replaydb-cli
  main.cpp
  checkpoint.cpp clear.cpp compact.cpp copy.cpp episodes.cpp export.cpp info.cpp merge.cpp plan.cpp prune.cpp
  report.cpp resize.cpp show.cpp verify.cpp watch.cpp
  support/arguments.cpp support/charts.cpp support/contact_sheet.cpp support/converter.cpp support/episode_list.cpp
  support/episode_numbers.cpp support/npy.cpp support/output.cpp support/png.cpp support/report_page.cpp
  support/selection.cpp support/step_walk.cpp support/stores.cpp support/terminal.cpp support/text.cpp support/values.cpp)

# One translation unit, since parsing CLI11 and the JSON library is most of the work.
set_target_properties(replaydb-cli PROPERTIES OUTPUT_NAME replaydb UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_features(replaydb-cli PRIVATE cxx_std_20)
target_compile_definitions(replaydb-cli PRIVATE FMT_HEADER_ONLY)
# The hot loops are in the library.
target_compile_options(replaydb-cli PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
target_include_directories(replaydb-cli PRIVATE . ${PROJECT_SOURCE_DIR}/lib/src)
target_link_libraries(replaydb-cli PRIVATE replaydb::replaydb ${png_LIBRARY})

if(REPLAYDB_LICENCES)  # a wheel that bundles its libraries
  install(PROGRAMS $<TARGET_FILE:replaydb-cli> DESTINATION replaydb RENAME _command)
  install(PROGRAMS ../wheels/launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME replaydb)
elseif(SKBUILD)
  install(TARGETS replaydb-cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS replaydb-cli RUNTIME DESTINATION bin)
endif()
