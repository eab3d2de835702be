# A user's project, which tests/packaging/check_packaging.py builds against an installed rowfold.
# LANGUAGE is its only language, and SOURCE its only file.
cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES ${LANGUAGE})

find_package(rowfold 0.1 REQUIRED)

add_executable(shared ${SOURCE})
target_link_libraries(shared PRIVATE rowfold::rowfold)
add_executable(static ${SOURCE})
target_link_libraries(static PRIVATE rowfold::rowfold_static)
