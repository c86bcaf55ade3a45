add_executable(vramp_bench
    main.c measure.c report.c suite.c
    pool/allocator.c pool/calls.c pool/host_memory.c pool/pool_suite.c pool/subject_malloc.c
    pool/subject_vramp.c pool/threads.c pool/trace_set.c pool/traces.c)
set_target_properties(vramp_bench PROPERTIES OUTPUT_NAME vramp-bench)
target_link_libraries(vramp_bench PRIVATE vramp vramp_cli_common Threads::Threads m)

if(VRAMP_CUDA)
    target_sources(vramp_bench PRIVATE pool/subject_cuda.cu)
    target_compile_definitions(vramp_bench PRIVATE BENCH_CUDA_PEERS)
endif()

if(VRAMP_TESTS)
    add_executable(bench_pool_test pool/smoke_test.c)
    set_target_properties(bench_pool_test PROPERTIES
        OUTPUT_NAME bench-pool-test RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_link_libraries(bench_pool_test PRIVATE vramp PkgConfig::JANSSON)
    add_dependencies(bench_pool_test vramp_bench)

    set(traces ${PROJECT_SOURCE_DIR}/traces)
    add_test(NAME bench_pool COMMAND bench_pool_test $<TARGET_FILE:vramp_bench> host ${traces})
    set_tests_properties(bench_pool PROPERTIES TIMEOUT 300)

    if(VRAMP_CUDA)
        add_test(NAME bench_pool_gpu
            COMMAND bench_pool_test $<TARGET_FILE:vramp_bench> cuda:0 ${traces})
        set_tests_properties(bench_pool_gpu PROPERTIES
            LABELS gpu SKIP_RETURN_CODE 77 RUN_SERIAL ON TIMEOUT 300)
    endif()
endif()
