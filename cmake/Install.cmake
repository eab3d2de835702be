# Installs the libraries, headers and command, a CMake package and rowfold.pc. The installed tree
# can be moved: nothing in it names the prefix.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rowfold)
install(TARGETS rowfold rowfold_static EXPORT rowfold INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS rowfold_cli)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT rowfold NAMESPACE rowfold:: FILE rowfoldConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(rowfoldConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/rowfoldConfigVersion.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH ROWFOLD_PC_TO_PREFIX ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH ROWFOLD_PC_INCLUDEDIR ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/rowfold.pc.in rowfold.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rowfold.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
