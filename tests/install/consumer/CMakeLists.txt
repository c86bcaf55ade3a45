# A user's project. test_install.sh copies it out of the checkout, with examples/pool.c beside it.
cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES C)

find_package(vramp 0.1 REQUIRED)

add_executable(shared pool.c)
target_link_libraries(shared PRIVATE vramp::vramp)

add_executable(static pool.c)
target_link_libraries(static PRIVATE vramp::vramp_static)
