# The package as it is installed: PYTHONPATH=BUILD/python uses it, and the wheel is made of it.
set(package ${CMAKE_CURRENT_BINARY_DIR}/vramp)
add_library(vramp_numpy MODULE numpy_meter.c)
set_target_properties(vramp_numpy PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_custom_target(vramp_python ALL
    COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DPACKAGE=${package}
        -DLIBRARY=$<TARGET_FILE:vramp> -DSONAME=$<TARGET_SONAME_FILE_NAME:vramp>
        -DMETER=$<TARGET_FILE:vramp_numpy>
        -P ${PROJECT_SOURCE_DIR}/cmake/stage_python.cmake
    VERBATIM)
add_dependencies(vramp_python vramp vramp_numpy)

if(SKBUILD)
    install(DIRECTORY ${package} DESTINATION . PATTERN __pycache__ EXCLUDE)
    # The loader does not look in a conda environment, where zlib or jansson may be.
    set_target_properties(vramp_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS vramp_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
