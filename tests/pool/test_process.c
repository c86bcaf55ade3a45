/* Exits, forks and address-space limits. Some cases run this program again, with a role to play.
 * tests/gpu has their twins for CUDA, and P13, which is about contexts. */
#include "pool/state.h"
#include "support/fixture.h"

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    vramp_device *device;
    vramp_pool *pool;
    vramp_stream *stream;
    void *blocks[6];
} late;

static void must(vramp_status status)
{
    if (status == VRAMP_OK)
        return;
    fprintf(stderr, "%s\n", vramp_error_message());
    _exit(1);
}

static void start_role(void)
{
    must(vramp_device_open(
        &(vramp_device_options){sizeof(vramp_device_options), "host", 0, 80 * GIB}, &late.device));
    must(vramp_pool_create(late.device, NULL, &late.pool));
    must(vramp_stream_create(late.device, &late.stream));
}

static void free_at_exit(void)
{
    must(vramp_pool_free_async(late.pool, late.blocks[0], late.stream));
    must(vramp_pool_free_async(late.pool, late.blocks[1], late.stream));
}

__attribute__((destructor)) static void free_in_destructor(void)
{
    if (!late.blocks[2])
        return;
    must(vramp_pool_free_async(late.pool, late.blocks[2], late.stream));
    must(vramp_pool_free_unordered(late.pool, late.blocks[3]));
}

static void *churn(void *context)
{
    for (size_t bytes = 1;; bytes = bytes * 3 % MIB) {
        void *block;
        must(vramp_pool_alloc(late.pool, bytes, &block));
        must(vramp_pool_free(late.pool, block));
    }
    return context;
}

static int exit_untidily(void)
{
    pthread_t thread;
    atexit(free_at_exit);
    start_role();
    for (size_t i = 0; i < VR_COUNT(late.blocks); i++) {
        must(vramp_pool_alloc_async(late.pool, i % 2 ? 100 : MIB, late.stream, &late.blocks[i]));
        must(vramp_stream_fill(late.stream, late.blocks[i], 1, 100));
    }
    return pthread_create(&thread, NULL, churn, NULL) || pthread_detach(thread);
}

static int work_under_ulimit(void)
{
    void *block;
    if (setrlimit(RLIMIT_AS, &(struct rlimit){2 * GIB, 2 * GIB}) != 0)
        return 1;
    start_role();
    for (int i = 0; i < 8; i++) {
        must(vramp_pool_alloc(late.pool, i % 2 ? 100 * MIB : 100, &block));
        memset(block, 1, 100);
    }
    return vramp_pool_alloc(late.pool, 4 * GIB, &block) != VRAMP_ERROR_DEVICE_MEMORY;
}

static void require_success(pid_t child)
{
    int status;
    REQUIRE(waitpid(child, &status, 0) == child);
    assert_int_equal(status, 0);
}

static void play(char *role)
{
    pid_t child;
    char *arguments[] = {"test", role, NULL};
    REQUIRE(posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, environ) == 0);
    require_success(child);
}

static void p11_exit_with_live_blocks_and_late_frees(void **state)
{
    (void)state;
    /* A sanitizer's own start and exit take up to a second. */
    for (int i = 0; i < (SANITIZED ? 5 : 1000); i++)
        play("exit");
}

static void p14_under_an_address_space_limit(void **state)
{
    (void)state;
    if (SANITIZED)
        skip(); /* their shadow memory alone is over any such limit */
    play("ulimit");
}

static void act_as_child(void **blocks, size_t count)
{
    void *block;
    long calls = spy.calls;
    for (size_t i = 0; i < count; i++)
        must(i == 0 ? vramp_pool_free_unordered(f.pool, blocks[i])
                    : try_free(blocks[i], i % 3 ? f.a : NULL));
    bool refused = try_alloc(100, f.a, &block) == VRAMP_ERROR_FORKED &&
                   try_alloc(MIB, NULL, &block) == VRAMP_ERROR_FORKED &&
                   vramp_pool_trim(f.pool, 0) == VRAMP_ERROR_FORKED &&
                   vramp_stream_fill(f.a, blocks[0], 0, 4) == VRAMP_ERROR_FORKED;
    must(vramp_pool_destroy(f.pool));
    vramp_stream_close(f.a);
    vramp_device_close(f.device);
    /* The child has no mapping through which to change the parent's bytes. */
    bool unmapped = msync((void *)vr_round_down((uintptr_t)blocks[0], 64 * KIB), 1, MS_ASYNC) != 0;
    _exit(!refused || !unmapped || spy.calls != calls);
}

static void p12_a_forked_child_frees_and_exits(void **state)
{
    (void)state;
    void *blocks[6];
    open_pool(0, 0);
    for (uint32_t i = 0; i < VR_COUNT(blocks); i++)
        fill_on(blocks[i] = alloc_on(i % 2 ? 100 : 3 * MIB, f.a), 100, i, f.a);
    OK(vramp_stream_synchronize(f.a));
    /* As if another thread had been inside the pool at the fork. */
    vr_lock(f.pool);
    pid_t child = fork();
    if (child == 0)
        act_as_child(blocks, VR_COUNT(blocks));
    vr_unlock(f.pool);
    require_success(child);
    for (uint32_t i = 0; i < VR_COUNT(blocks); i++) {
        compare_on(blocks[i], 100, i, f.a);
        free_on(blocks[i], f.a);
    }
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return strcmp(argv[1], "exit") == 0 ? exit_untidily() : work_under_ulimit();
    const struct CMUnitTest tests[] = {
        TEST(p11_exit_with_live_blocks_and_late_frees),
        TEST(p12_a_forked_child_frees_and_exits),
        TEST(p14_under_an_address_space_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
