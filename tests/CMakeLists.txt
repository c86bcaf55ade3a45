find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET GLOBAL cmocka)

# These tests reach inside the library, so they link the static one.
add_library(test_support STATIC support/fixture.c support/hold.c support/spy.c)
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC vramp_static PkgConfig::CMOCKA Threads::Threads)

# With BOTH, a suite runs a second time on a GPU, and is a reported skip without one.
function(add_suite folder name)
    set(suite ${folder}_${name})
    add_executable(test_${suite} ${folder}/test_${name}.c)
    target_link_libraries(test_${suite} PRIVATE test_support)
    add_test(NAME ${suite} COMMAND test_${suite})
    set_tests_properties(${suite} PROPERTIES TIMEOUT 300 ENVIRONMENT VRAMP_TEST_DEVICE=host)
    if("BOTH" IN_LIST ARGN)
        add_test(NAME ${suite}_cuda COMMAND test_${suite})
        # Streams that share a hardware queue would be held back together.
        set_tests_properties(${suite}_cuda PROPERTIES
            TIMEOUT 120 LABELS gpu SKIP_RETURN_CODE 77 RUN_SERIAL ON
            ENVIRONMENT "VRAMP_TEST_DEVICE=cuda;CUDA_DEVICE_MAX_CONNECTIONS=32")
    endif()
endfunction()

add_suite(base base)
add_suite(device contract BOTH)
add_suite(device device)
add_suite(pool heap)
add_suite(pool index)
add_suite(pool blocks BOTH)
add_suite(pool limits BOTH)
add_suite(pool streams BOTH)
add_suite(pool never_wait BOTH)
add_suite(pool capture BOTH)
add_suite(pool inspect)
add_suite(pool trace)
add_suite(pool process)
add_suite(pool faults)
add_suite(pool model)
add_suite(pool threads BOTH)

add_subdirectory(cli)
add_subdirectory(gpu)
add_subdirectory(install)
