add_library(replaydb STATIC)
add_library(replaydb::replaydb ALIAS replaydb)

# Lowest first: a folder includes only those before it, which tools/layers.py checks.
set(folders platform base kernels schema format codec lmdb shared fetch table updates snapshot gather priority write sampling
  api remote maintenance repair)
list(REMOVE_ITEM folders kernels)  # add_kernels() compiles these, once for each instruction set
# Each folder compiles as one unit, which halves the build time.
foreach(folder ${folders})
  file(GLOB sources CONFIGURE_DEPENDS src/${folder}/*.cpp)
  target_sources(replaydb PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
set_target_properties(replaydb PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/kernels.cmake)
add_kernels(replaydb)

target_include_directories(replaydb
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_compile_features(replaydb PUBLIC cxx_std_20)
target_compile_definitions(replaydb PRIVATE REPLAYDB_VERSION="${PROJECT_VERSION}")
if(REPLAYDB_TESTS)
  target_compile_definitions(replaydb PUBLIC REPLAYDB_CHECKED)
endif()
target_link_libraries(replaydb PRIVATE ${lmdb_LIBRARY} ${lz4_LIBRARY} ${jpeg_LIBRARY} ${uring_LIBRARY} Threads::Threads)

if(REPLAYDB_PYTHON)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
  if(SKBUILD_SABI_VERSION)
    set(abi STABLE_ABI)
  endif()
  nanobind_add_module(_core ${abi} NOMINSIZE NB_SUPPRESS_WARNINGS ${bindings})
  set_target_properties(_core PROPERTIES UNITY_BUILD ON)
  target_include_directories(_core PRIVATE src)
  target_link_libraries(_core PRIVATE replaydb Python::NumPy)
  install(TARGETS _core DESTINATION replaydb)
  if(REPLAYDB_LICENCES)
    install(DIRECTORY ${REPLAYDB_LICENCES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
  endif()
endif()

if(NOT SKBUILD)
  include(CMakePackageConfigHelpers)
  set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/replaydb)
  write_basic_package_version_file(replaydbConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(TARGETS replaydb EXPORT replaydbTargets)
  install(DIRECTORY include/ TYPE INCLUDE)
  install(EXPORT replaydbTargets NAMESPACE replaydb:: DESTINATION ${config_dir})
  install(FILES cmake/replaydbConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/replaydbConfigVersion.cmake DESTINATION ${config_dir})
endif()
