# Every build with tests compiles the target. Only `make fuzz` links it, with Clang's libFuzzer.
add_library(fuzz_npy_target OBJECT npy.c)
target_link_libraries(fuzz_npy_target PUBLIC rowfold_npy)
target_compile_definitions(fuzz_npy_target PRIVATE _GNU_SOURCE)

if(ROWFOLD_SANITIZE MATCHES fuzzer-no-link)
  add_executable(fuzz_npy)
  target_link_libraries(fuzz_npy PRIVATE fuzz_npy_target)
  target_link_options(fuzz_npy PRIVATE -fsanitize=fuzzer)
endif()
