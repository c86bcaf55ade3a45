/* A persistent kernel serves 100,000 small tasks. Each allocates its parameters (pinned) and its
 * result (on the device) at launch, and frees them when done. Both pools start empty after the
 * kernel has started, grow under it, and reach their limits.
 *
 * A running kernel can use a chunk that was mapped or pinned after its launch, and growth does not
 * wait for it. Anything that does wait for the device would deadlock, since the kernel is waiting
 * for us: cudaFree, cudaFreeHost, the first launch of another kernel, and a pool that runs out
 * without VRAMP_POOL_NEVER_WAIT. With that flag, exhaustion is a status: retire tasks and retry.
 *
 * Exit status: 0 if every answer is right, 1 if not, 77 without a GPU.
 */
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <cuda_runtime.h>
#include <vramp/vramp.h>

namespace
{

constexpr uint32_t TASKS = 100000;
constexpr uint32_t WAVE_TASKS = 10000;
constexpr uint32_t MAX_WORDS = 1024;
constexpr uint32_t RETIRE_BATCH = 256;
constexpr size_t LIMIT_BYTES = 8 << 20;
constexpr int MAX_WORKERS = 32;
constexpr int WORKER_THREADS = 256;
constexpr uint64_t TIMEOUT_NS = 10000000000;
constexpr int EXIT_SKIPPED = 77;

/* ---- The work, as both sides know it ---- */

struct Task {
    uint32_t *parameters;
    uint32_t *result;
    uint32_t parameter_words;
    uint32_t result_words;
    uint32_t launched; /* set by the host, after all the above */
    uint32_t done;     /* set by the kernel, after the result */
};

/* In pinned memory. What the other side may change is accessed as volatile. */
struct Board {
    Task tasks[TASKS];
    uint32_t started;
    uint32_t answers[RETIRE_BATCH][MAX_WORDS];
};

/* Word `index` of a result. Every parameter counts towards some word. */
__host__ __device__ uint32_t result_word(const uint32_t *parameters, uint32_t parameter_words,
                                         uint32_t result_words, uint32_t index)
{
    uint32_t word = parameters[index % parameter_words] ^ index;
    for (uint32_t i = index + result_words; i < parameter_words; i += result_words)
        word = word * 31 + parameters[i];
    return word;
}

/* ---- The kernel: each block is a worker, and serves every gridDim.x-th task ---- */

__device__ uint64_t device_ns()
{
    uint64_t ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

__device__ bool await_launch(const volatile Task *task)
{
    const uint64_t deadline = device_ns() + TIMEOUT_NS;
    while (!task->launched)
        if (device_ns() > deadline)
            return false;
    __threadfence_system();
    return true;
}

__global__ void serve(volatile Board *board)
{
    __shared__ uint32_t parameters[MAX_WORDS];
    if (threadIdx.x == 0) {
        board->started = 1;
        __threadfence_system();
    }
    for (uint32_t id = blockIdx.x; id < TASKS; id += gridDim.x) {
        volatile Task *task = &board->tasks[id];
        if (__syncthreads_or(threadIdx.x == 0 && !await_launch(task)))
            return;

        /* Volatile, since a cache may still hold an earlier task's bytes at this address. */
        const volatile uint32_t *pinned = task->parameters;
        uint32_t *result = task->result;
        const uint32_t parameter_words = task->parameter_words;
        const uint32_t result_words = task->result_words;
        for (uint32_t i = threadIdx.x; i < parameter_words; i += blockDim.x)
            parameters[i] = pinned[i];
        __syncthreads();

        for (uint32_t i = threadIdx.x; i < result_words; i += blockDim.x)
            result[i] = result_word(parameters, parameter_words, result_words, i);
        __threadfence_system();
        __syncthreads();
        if (threadIdx.x == 0) {
            task->done = 1;
            __threadfence_system();
        }
    }
}

/* ---- The host ---- */

[[noreturn]] void fail(const char *what, const char *why)
{
    std::fprintf(stderr, "%s: %s\n", what, why);
    std::exit(EXIT_FAILURE);
}

void check(vramp_status status)
{
    if (status != VRAMP_OK)
        fail(vramp_status_text(status), vramp_error_message());
}

void check(cudaError_t error)
{
    if (error != cudaSuccess)
        fail(cudaGetErrorName(error), cudaGetErrorString(error));
}

using Clock = std::chrono::steady_clock;

struct Pool {
    const char *name;
    vramp_pool *handle;
    size_t chunks_at_start;
    unsigned times_at_limit;
};

/* Tasks from `retired` up to `launched` are in flight, and own their blocks. */
struct Server {
    Board *board;
    cudaStream_t kernel_stream;
    vramp_stream *copy_stream;
    Pool parameters;
    Pool results;
    uint32_t launched;
    uint32_t retired;
    uint32_t right;
};

uint32_t scramble(uint32_t x)
{
    x = (x ^ (x >> 16)) * 0x7feb352dU;
    x = (x ^ (x >> 15)) * 0x846ca68bU;
    return x ^ (x >> 16);
}

void make_parameters(uint32_t id, uint32_t words, uint32_t *out)
{
    for (uint32_t i = 0; i < words; i++)
        out[i] = scramble(id * MAX_WORDS + i + 1);
}

bool is_set(const volatile uint32_t &flag)
{
    const bool set = flag != 0;
    std::atomic_thread_fence(std::memory_order_acquire);
    return set;
}

void await_kernel(const Server &server, const volatile uint32_t &flag)
{
    const auto deadline = Clock::now() + std::chrono::nanoseconds(TIMEOUT_NS);
    while (!is_set(flag)) {
        if (Clock::now() < deadline)
            continue;
        const cudaError_t state = cudaStreamQuery(server.kernel_stream);
        if (state != cudaErrorNotReady)
            check(state);
        fail("timed out", state == cudaSuccess
                              ? "the kernel gave up; a host call may have been waiting for it"
                              : "the kernel does not answer");
    }
}

/* Works from fresh parameters, so that damage to the task's own block shows too. */
bool is_right(uint32_t id, const Task &task, const uint32_t *answer)
{
    uint32_t parameters[MAX_WORDS];
    make_parameters(id, task.parameter_words, parameters);
    for (uint32_t i = 0; i < task.result_words; i++)
        if (answer[i] != result_word(parameters, task.parameter_words, task.result_words, i))
            return false;
    return true;
}

/* Waits for the oldest task, then checks and frees it and the finished ones right behind it. */
void retire_some(Server &server)
{
    Board &board = *server.board;
    const Task *oldest = &board.tasks[server.retired];
    await_kernel(server, oldest->done);

    const uint32_t most = std::min(RETIRE_BATCH, server.launched - server.retired);
    uint32_t count = 0;
    for (; count < most && is_set(oldest[count].done); count++)
        check(vramp_stream_copy(server.copy_stream, board.answers[count], oldest[count].result,
                                oldest[count].result_words * sizeof(uint32_t)));
    check(vramp_stream_synchronize(server.copy_stream));

    /* Plain frees: we know that the blocks are idle, and the kernel's stream would not get to a
     * stream-ordered free until the very end. */
    for (uint32_t i = 0; i < count; i++) {
        server.right += is_right(server.retired + i, oldest[i], board.answers[i]);
        check(vramp_pool_free(server.parameters.handle, oldest[i].parameters));
        check(vramp_pool_free(server.results.handle, oldest[i].result));
    }
    server.retired += count;
}

uint32_t *allocate(Server &server, Pool &pool, uint32_t words)
{
    for (;;) {
        void *block;
        const vramp_status status = vramp_pool_alloc(pool.handle, words * sizeof(uint32_t), &block);
        if (status != VRAMP_ERROR_OVER_LIMIT || server.retired == server.launched) {
            check(status);
            return static_cast<uint32_t *>(block);
        }
        pool.times_at_limit++;
        retire_some(server);
    }
}

/* Waves of tasks with many parameters alternate with waves that have large results, so that each
 * pool in turn is the one that runs out. */
void launch_next(Server &server)
{
    const uint32_t id = server.launched;
    const uint32_t many = MAX_WORDS - scramble(id) % (MAX_WORDS * 3 / 4);
    const uint32_t few = many / 16;
    const bool reduces = id / WAVE_TASKS % 2 == 0;

    Task &task = server.board->tasks[id];
    task.parameter_words = reduces ? many : few;
    task.result_words = reduces ? few : many;
    task.parameters = allocate(server, server.parameters, task.parameter_words);
    task.result = allocate(server, server.results, task.result_words);
    make_parameters(id, task.parameter_words, task.parameters);
    std::atomic_thread_fence(std::memory_order_release);
    static_cast<volatile Task &>(task).launched = 1;
    server.launched++;
}

vramp_pool_stats query(const Pool &pool)
{
    vramp_pool_stats stats = {};
    stats.struct_size = sizeof stats;
    check(vramp_pool_query(pool.handle, &stats));
    return stats;
}

Pool open_pool(vramp_device *device, const char *name, uint64_t flags)
{
    vramp_pool_options options = {};
    options.struct_size = sizeof options;
    options.limit_bytes = LIMIT_BYTES;
    options.flags = flags;
    Pool pool = {};
    pool.name = name;
    check(vramp_pool_create(device, &options, &pool.handle));
    pool.chunks_at_start = query(pool).chunks;
    return pool;
}

/* Reports on the pool, and fails unless it did what this program is meant to show. */
void close_pool(const Pool &pool)
{
    const vramp_pool_stats stats = query(pool);
    const size_t grown = stats.chunks - pool.chunks_at_start;
    std::printf("%s: grew by %zu chunks to %s while the kernel ran; at its limit %u times\n",
                pool.name, grown, vramp_size_format(stats.held_bytes).text, pool.times_at_limit);
    if (grown == 0 || pool.times_at_limit == 0)
        fail(pool.name, "the pool should have grown and reached its limit");
    if (stats.live_blocks != 0)
        fail(pool.name, "blocks are still live");
    check(vramp_pool_destroy(pool.handle));
}

/* Returns the seconds from the first task's launch to the last one's retirement. */
double run(Server &server, int ordinal)
{
    /* Workers must all be resident at once: no more of them than multiprocessors. */
    int multiprocessors;
    check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, ordinal));
    const int workers = std::min(multiprocessors, MAX_WORKERS);
    serve<<<workers, WORKER_THREADS, 0, server.kernel_stream>>>(server.board);
    check(cudaGetLastError());
    await_kernel(server, server.board->started);

    const auto start = Clock::now();
    while (server.launched < TASKS)
        launch_next(server);
    while (server.retired < TASKS)
        retire_some(server);
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    check(cudaStreamSynchronize(server.kernel_stream));
    return elapsed.count();
}

} // namespace

int main()
{
    int gpus;
    check(vramp_device_count(&gpus));
    if (gpus == 0) {
        std::fprintf(stderr, "skipped: this example needs a GPU\n");
        return EXIT_SKIPPED;
    }

    vramp_device_options options = {};
    options.struct_size = sizeof options;
    options.name = "cuda";
    vramp_device *device;
    check(vramp_device_open(&options, &device));
    vramp_device_info info = {};
    info.struct_size = sizeof info;
    check(vramp_device_query(device, &info));
    check(cudaSetDevice(info.ordinal));
    std::printf("device: %s (%s)\n", info.name, info.model);

    Server server = {};
    check(cudaMallocHost(&server.board, sizeof(Board)));
    std::memset(server.board, 0, sizeof(Board));
    check(cudaStreamCreateWithFlags(&server.kernel_stream, cudaStreamNonBlocking));
    check(vramp_stream_create(device, &server.copy_stream));
    server.parameters = open_pool(device, "parameters", VRAMP_POOL_PINNED | VRAMP_POOL_NEVER_WAIT);
    server.results = open_pool(device, "results", VRAMP_POOL_NEVER_WAIT);

    const double seconds = run(server, info.ordinal);
    std::printf("%u tasks in %.3f s: %.0f tasks a second\n", TASKS, seconds, TASKS / seconds);
    std::printf("%u of %u answers are right\n", server.right, TASKS);

    close_pool(server.parameters);
    close_pool(server.results);
    vramp_stream_close(server.copy_stream);
    check(cudaStreamDestroy(server.kernel_stream));
    check(cudaFreeHost(server.board));
    vramp_device_close(device);
    return server.right == TASKS ? EXIT_SUCCESS : EXIT_FAILURE;
}
