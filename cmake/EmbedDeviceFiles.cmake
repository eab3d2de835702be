# rowfold_embed_device_files(<output.c> <root> <files>...)
#
# Generates the table that src/cuda/compile.h declares: each file's text under its path from
# <root>, which is the name by which NVRTC sources include it. The build runs this file as a script.
function(rowfold_embed_device_files output root)
  string(REPLACE ";" "|" files "${ARGN}")
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} -DROOT=${root} -DFILES=${files}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    COMMENT "Embedding device files"
    VERBATIM)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  string(REPLACE "|" ";" files "${FILES}")
  list(LENGTH files count)
  foreach(path IN LISTS files)
    file(RELATIVE_PATH name ${ROOT} ${path})
    file(READ ${path} text HEX)
    string(REGEX REPLACE ".." "\\\\x\\0" text "${text}")
    string(APPEND names "    \"${name}\",\n")
    string(APPEND texts "    \"${text}\",\n")
  endforeach()
  file(WRITE ${OUTPUT}
       "#include \"cuda/compile.h\"\n"
       "_Static_assert(${count} <= RFI_MOST_EMBEDDED, \"too many files\");\n"
       "const int32_t rfi_embedded_count = ${count};\n"
       "const char *const rfi_embedded_names[] = {\n${names}};\n"
       "const char *const rfi_embedded_texts[] = {\n${texts}};\n")
endif()
