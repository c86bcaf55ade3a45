/* A forked child frees what it inherited and exits, and the parent is unharmed (P12). */
#include "support/handles.cuh"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sys/wait.h>
#include <unistd.h>

namespace
{

struct Parent {
    Device device;
    Pool pool{device};
    Pool pinned_pool{device, 0, VRAMP_POOL_PINNED};
    Stream stream{device, cudaStreamNonBlocking, VRAMP_STREAM_BARE}; /* its frees call the driver */
    Block small = pool.alloc(512);
    Block large = pool.alloc(6 * MiB, stream);
    Block pinned = pinned_pool.alloc(MiB);
};

int run_child(const Parent &parent)
{
    /* cmocka's handlers would answer a crash by running the remaining tests in the child. */
    for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS})
        signal(number, SIG_DFL);
    alarm(10);
    try {
        parent.pool.free(parent.small);
        parent.pool.free(parent.large, parent.stream);
        parent.pinned_pool.free(parent.pinned);
        void *block = nullptr;
        CHECK_STATUS(vramp_pool_alloc(parent.pool.get, 512, &block), VRAMP_ERROR_FORKED);
        CHECK_STATUS(vramp_pool_trim(parent.pool.get, 0), VRAMP_ERROR_FORKED);
        vramp_stream_close(parent.stream.get);
        CHECK_VRAMP(vramp_pool_destroy(parent.pool.get));
        CHECK_VRAMP(vramp_pool_destroy(parent.pinned_pool.get));
        vramp_device_close(parent.device.get);
        return 0;
    } catch (const std::exception &error) {
        fprintf(stderr, "in the child: %s\n", error.what());
        return 1;
    }
}

void p12(void (*leave)(int))
{
    const Parent parent;
    for (const Block &block : {parent.small, parent.large, parent.pinned})
        write_pattern(parent.stream.handle, block, 1);

    fflush(nullptr); /* or the child prints it again */
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0)
        leave(run_child(parent));
    int wait_status = 0;
    CHECK(waitpid(child, &wait_status, 0) == child);
    CHECK_EQUAL(wait_status, 0);

    const Block grown = parent.pool.alloc(32 * MiB, parent.stream);
    write_pattern(parent.stream.handle, grown, 2);
    check_pattern(grown, 2);
    for (const Block &block : {parent.small, parent.large, parent.pinned})
        check_pattern(block, 1);
    CHECK_EQUAL(parent.pool.stats().live_blocks, 3);
}

} // namespace

int main(int argc, char **argv)
{
    return run_tests_on_gpu("fork",
                            {
                                {"p12_child_exits_at_once", [] { p12(_exit); }},
                                {"p12_child_runs_exit_handlers", [] { p12(exit); }},
                            },
                            argc, argv);
}
