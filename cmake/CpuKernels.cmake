# rowfold_cpu_kernels(<objects-variable> <sources>...)
#
# Compiles the sources once for each instruction set, and returns the object files.
# src/cpu/isa.c tests for the same features at run time.
function(rowfold_cpu_kernels objects_variable)
  set(isas portable)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
    list(APPEND isas avx2 avx512)
  endif()
  set(flags_avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl
                   -mprefer-vector-width=512)

  set(objects "")
  foreach(isa IN LISTS isas)
    add_library(rowfold_${isa} OBJECT ${ARGN})
    target_link_libraries(rowfold_${isa} PRIVATE rowfold_internal)
    target_compile_definitions(rowfold_${isa} PRIVATE RFI_ISA=${isa} RFI_ISA_IS_${isa})
    target_compile_options(rowfold_${isa} PRIVATE ${flags_${isa}} -fno-trapping-math)
    list(APPEND objects $<TARGET_OBJECTS:rowfold_${isa}>)
  endforeach()
  set(${objects_variable} ${objects} PARENT_SCOPE)
endfunction()
