# Gives a target the kernels of each instruction set that its processor may have.
function(add_kernels target)
  set(lib ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../src)
  file(GLOB sources CONFIGURE_DEPENDS ${lib}/kernels/*.cpp)
  set(vector_flags_x86_64 -mavx2 -mf16c)
  set(vector_flags_aarch64 -DREPLAYDB_NEON)
  set(vectorised_flags ${vector_flags_${CMAKE_SYSTEM_PROCESSOR}})
  foreach(variant portable vectorised)
    add_library(${variant} OBJECT ${sources})
    set_target_properties(${variant} PROPERTIES UNITY_BUILD ON)
    target_include_directories(${variant} PRIVATE ${lib})
    target_compile_definitions(${variant} PRIVATE REPLAYDB_VARIANT=${variant})
    # The compiler vectorises many of these loops, but only at this level.
    target_compile_options(${variant} PRIVATE -O3 -fno-trapping-math -ffp-contract=off ${${variant}_flags})
    # Otherwise a loop's place among the cache lines depends on what is linked before it, and with it a tenth of its speed.
    target_compile_options(${variant} PRIVATE -falign-functions=64)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${variant}>)
  endforeach()
endfunction()
