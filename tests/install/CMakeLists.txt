# A sanitized library needs its sanitizer's runtime, so it is not what anyone installs.
if(VRAMP_SANITIZE)
    return()
endif()

add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_install.sh
    ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR} ${PROJECT_VERSION})
set_tests_properties(install PROPERTIES
    ENVIRONMENT "CC=${CMAKE_C_COMPILER};CMAKE=${CMAKE_COMMAND}" TIMEOUT 300)
