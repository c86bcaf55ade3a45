# Further arguments are more sources.
function(add_voxfit_suite name)
    add_executable(test_voxfit_${name} test_${name}.c ${ARGN})
    target_compile_definitions(test_voxfit_${name} PRIVATE PROGRAM="voxfit")
    target_link_libraries(test_voxfit_${name} PRIVATE vramp_cli_test_support voxfit_core)
    add_dependencies(test_voxfit_${name} voxfit)
    add_test(NAME voxfit_${name} COMMAND test_voxfit_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(voxfit_${name} PROPERTIES TIMEOUT 300)
endfunction()

add_voxfit_suite(output)
include(input.cmake)
