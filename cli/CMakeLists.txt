# The .npy format stands alone, so that tests and fuzzers can link it without the command.
add_library(rowfold_npy STATIC npy.c)
target_include_directories(rowfold_npy PUBLIC . ${PROJECT_SOURCE_DIR}/include)

add_executable(rowfold_cli
  aggregate.c argmax.c destination.c fail.c fold.c info.c job.c main.c options.c popcount.c reduce.c
  sample.c segments.c table.c topk.c)
target_compile_definitions(rowfold_cli PRIVATE _GNU_SOURCE)
target_link_libraries(rowfold_cli PRIVATE rowfold_npy rowfold_static m)
set_target_properties(rowfold_cli PROPERTIES
  OUTPUT_NAME rowfold
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
