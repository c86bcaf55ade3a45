add_executable(example_pool pool.c)
set_target_properties(example_pool PROPERTIES OUTPUT_NAME example-pool)
target_link_libraries(example_pool PRIVATE vramp)

add_test(NAME example_pool COMMAND example_pool)
set_tests_properties(example_pool PROPERTIES ENVIRONMENT VRAMP_DEVICE=host TIMEOUT 120)

if(VRAMP_CUDA)
    add_executable(example_many_tasks many_tasks.cu)
    set_target_properties(example_many_tasks PROPERTIES OUTPUT_NAME example-many-tasks)
    target_link_libraries(example_many_tasks PRIVATE vramp)

    add_test(NAME example_many_tasks COMMAND example_many_tasks)
    set_tests_properties(example_many_tasks PROPERTIES
        LABELS gpu SKIP_RETURN_CODE 77 RUN_SERIAL ON TIMEOUT 120)
endif()
