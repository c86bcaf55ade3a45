/* Real CUDA graphs (P9, P16), captured in the strictest mode, in which a forbidden call on any
 * thread breaks the capture. Each test runs on each kind of stream.
 */
#include "support/busy_block.cuh"

namespace
{

constexpr size_t limit = 128 * MiB;
/* One size for each way of placing a block: slabs, the small arena and the large one. */
constexpr size_t sizes[] = {512, 100 * KiB, 6 * MiB};
constexpr size_t size_count = sizeof sizes / sizeof *sizes;

struct StreamKind {
    const char *name;
    unsigned cuda_flags;
    unsigned wrap_flags;
    bool per_thread;
};

constexpr StreamKind stream_kinds[] = {
    {"non_blocking", cudaStreamNonBlocking, 0, false},
    {"blocking", cudaStreamDefault, 0, false},
    {"bare_non_blocking", cudaStreamNonBlocking, VRAMP_STREAM_BARE, false},
    {"bare_blocking", cudaStreamDefault, VRAMP_STREAM_BARE, false},
    {"per_thread", cudaStreamDefault, VRAMP_STREAM_BARE, true},
};

struct Fixture {
    Fixture(const StreamKind &kind, size_t spill)
        : pool(device, limit, 0, spill),
          stream(kind.per_thread ? Stream(device, cudaStreamPerThread)
                                 : Stream(device, kind.cuda_flags, kind.wrap_flags)),
          side(device, kind.cuda_flags, kind.wrap_flags)
    {
    }

    /* The pool destroys it, if the test does not. */
    vramp_graph_arena *new_arena() const
    {
        vramp_graph_arena *arena = nullptr;
        CHECK_VRAMP(vramp_graph_arena_create(pool.get, &arena));
        return arena;
    }

    /* Called after each step, so that a failure names the one that broke the capture. */
    void check_capturing(Place place = here()) const
    {
        cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
        check_cuda(cudaStreamIsCapturing(stream.handle, &status), "cudaStreamIsCapturing", place);
        if (status != cudaStreamCaptureStatusActive)
            fail_test("the capture is broken", place);
    }

    /* In a capture: allocates and writes one block of each size. */
    std::vector<Block> make_blocks(uint32_t seed) const
    {
        std::vector<Block> blocks;
        for (const size_t bytes : sizes) {
            blocks.push_back(pool.alloc(bytes, stream));
            check_capturing();
            CHECK(pool.find(blocks.back()).in_graph_arena);
            write_pattern(stream.handle, blocks.back(), seed);
        }
        return blocks;
    }

    /* In a capture: compares and frees them. */
    void consume(const std::vector<Block> &blocks, uint32_t seed, const Stream &on)
    {
        for (const Block &block : blocks) {
            checker.queue(on.handle, block, seed);
            pool.free(block, on);
            check_capturing();
        }
    }

    std::vector<Block> use_temporaries(uint32_t seed)
    {
        std::vector<Block> blocks = make_blocks(seed);
        consume(blocks, seed, stream);
        return blocks;
    }

    Device device;
    Pool pool;
    Stream stream;
    Stream side;
    Checker checker; /* for the comparisons in graphs */
};

class Graph : Uncopyable
{
  public:
    Graph(const Fixture &f, vramp_graph_arena *arena, const std::function<void()> &body)
        : stream_(f.stream.handle)
    {
        cudaGraph_t graph = nullptr;
        CHECK_VRAMP(vramp_capture_begin(arena, f.stream.get));
        try {
            CHECK_CUDA(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
            body();
        } catch (...) {
            cudaStreamEndCapture(stream_, &graph);
            vramp_capture_end(arena);
            throw;
        }
        const cudaError_t end_of_capture = cudaStreamEndCapture(stream_, &graph);
        CHECK_VRAMP(vramp_capture_end(arena));
        CHECK_CUDA(end_of_capture);
        CHECK_CUDA(cudaGraphInstantiateWithFlags(&executable_, graph, 0));
        CHECK_CUDA(cudaGraphDestroy(graph));
    }

    ~Graph()
    {
        cudaGraphExecDestroy(executable_);
    }

    void launch() const
    {
        CHECK_CUDA(cudaGraphLaunch(executable_, stream_));
    }

  private:
    cudaStream_t stream_;
    cudaGraphExec_t executable_ = nullptr;
};

/* Eager blocks are written before each replay and compared after it, so that bytes shared with the
 * graph show on one side or the other, at whatever address. The last round takes the whole pool. */
void replay_among_eager_blocks(const Fixture &f, const Graph &graph, uint32_t replays)
{
    Checker eager;
    size_t comparisons = 0;
    for (uint32_t round = 1; round <= replays; round++) {
        std::vector<Block> blocks;
        for (const size_t bytes : sizes)
            blocks.push_back(f.pool.alloc(bytes, f.stream));
        if (round == replays)
            CHECK_STATUS(f.pool.fill(MiB, blocks), VRAMP_ERROR_OVER_LIMIT);
        for (const Block &block : blocks) {
            CHECK(!f.pool.find(block).in_graph_arena);
            write_pattern(f.stream.handle, block, 1000 + round);
        }
        graph.launch();
        for (const Block &block : blocks) {
            eager.queue(f.stream.handle, block, 1000 + round);
            f.pool.free(block, f.stream);
        }
        comparisons += blocks.size();
    }
    eager.verify(comparisons);
}

void check_apart(const std::vector<Block> &some, const std::vector<Block> &others)
{
    for (const Block &one : some)
        for (const Block &other : others)
            CHECK(!overlap(one, other));
}

/* Unlike vramp_stream_wait, this leaves the pool to find out for itself. */
void cuda_stream_wait(const Stream &waiter, const Stream &other)
{
    cudaEvent_t event = nullptr;
    CHECK_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    CHECK_CUDA(cudaEventRecord(event, other.handle));
    CHECK_CUDA(cudaStreamWaitEvent(waiter.handle, event, 0));
    CHECK_CUDA(cudaEventDestroy(event));
}

void p9_pool_grows_in_a_capture(Fixture &f)
{
    CHECK_EQUAL(f.pool.stats().held_bytes, 0);
    std::vector<Block> kept;
    const Graph graph(f, f.new_arena(), [&] {
        f.use_temporaries(1);
        kept = f.make_blocks(2);
        f.use_temporaries(3);
    });
    CHECK_AT_MOST(12 * MiB, f.pool.stats().graph_bytes);

    replay_among_eager_blocks(f, graph, 1000);
    f.checker.verify(1000 * 2 * size_count);
    for (const Block &block : kept)
        check_pattern(block, 2);
}

void p9_another_thread_allocates_and_frees(Fixture &f)
{
    const Stream own(f.device);
    const Stream legacy(f.device, cudaStreamLegacy);
    const Block used_on_legacy = f.pool.alloc(4 * MiB, legacy);
    const Block used_anywhere = f.pool.alloc(4 * MiB);
    write_pattern(legacy.handle, used_on_legacy, 1);
    Checker outside;

    const auto elsewhere = [&](const std::function<void()> &step, Place place = here()) {
        on_new_thread(step);
        f.check_capturing(place);
    };
    const Graph graph(f, f.new_arena(), [&] {
        const std::vector<Block> blocks = f.make_blocks(2);
        elsewhere([&] { f.pool.free(used_on_legacy, legacy); });
        elsewhere(
            [&] { CHECK_VRAMP(vramp_pool_free_unordered(f.pool.get, used_anywhere.address)); });
        for (const size_t bytes : sizes) {
            elsewhere([&] {
                const Block block = f.pool.alloc(bytes, own);
                CHECK(!f.pool.find(block).in_graph_arena);
                write_pattern(own.handle, block, 3);
                outside.queue(own.handle, block, 3);
                f.pool.free(block, own);
            });
            elsewhere([&] {
                const Block block = f.pool.alloc(bytes);
                CHECK(!f.pool.find(block).in_graph_arena);
                f.pool.free(block);
            });
        }
        f.consume(blocks, 2, f.stream);
    });
    outside.verify(size_count);
    CHECK_EQUAL(f.pool.stats().live_blocks, 0);

    replay_among_eager_blocks(f, graph, 10);
    f.checker.verify(10 * size_count);
}

void p9_block_is_freed_on_a_forked_stream(Fixture &f)
{
    const Graph graph(f, f.new_arena(), [&] {
        const std::vector<Block> handed_over = f.make_blocks(1);
        cuda_stream_wait(f.side, f.stream);
        f.consume(handed_over, 1, f.side);
        /* The branches run at once, so neither may get the bytes that the other has freed. */
        const std::vector<Block> on_trunk = f.use_temporaries(2);
        check_apart(on_trunk, handed_over);
        const Block on_branch = f.pool.alloc(sizes[2], f.side);
        f.check_capturing();
        CHECK(f.pool.find(on_branch).in_graph_arena);
        check_apart(on_trunk, {on_branch});
        write_pattern(f.side.handle, on_branch, 3);
        f.consume({on_branch}, 3, f.side);
        cuda_stream_wait(f.stream, f.side);
    });
    replay_among_eager_blocks(f, graph, 100);
    f.checker.verify(100 * (2 * size_count + 1));
}

void p9_ordinary_block_is_freed_in_a_capture(Fixture &f)
{
    std::vector<Block> inputs;
    for (const size_t bytes : sizes) {
        inputs.push_back(f.pool.alloc(bytes, f.stream));
        write_pattern(f.stream.handle, inputs.back(), 1);
    }
    const Graph graph(f, f.new_arena(), [&] { f.consume(inputs, 1, f.stream); });
    replay_among_eager_blocks(f, graph, 10);
    f.checker.verify(10 * size_count);
}

/* Once the capture has begun, it is too late to record the event that protects this block. */
void p9_busy_block_was_freed_just_before_the_capture(Fixture &f)
{
    const Stream own(f.device);
    BusyBlock busy(f.pool, limit, f.stream);
    f.pool.free(busy.block, f.stream);
    const Graph graph(f, f.new_arena(), [&] {
        busy.overwrite_from(own);
        f.check_capturing();
    });
    busy.verify();
}

void waits_for_the_device_are_refused_in_a_capture(Fixture &f)
{
    const Graph graph(f, f.new_arena(), [&] {
        f.use_temporaries(1);
        CHECK_STATUS(vramp_pool_synchronize(f.pool.get), VRAMP_ERROR_CAPTURE);
        CHECK_STATUS(vramp_device_synchronize(f.device.get), VRAMP_ERROR_CAPTURE);
        f.check_capturing();
    });
    graph.launch();
    f.checker.verify(size_count);
}

void p16_kept_block_avoids_an_earlier_graphs_temporaries(Fixture &f)
{
    std::vector<Block> temporaries;
    std::vector<Block> kept;
    const Graph earlier(f, f.new_arena(), [&] { temporaries = f.use_temporaries(1); });
    const Graph later(f, f.new_arena(), [&] { kept = f.make_blocks(2); });
    check_apart(kept, temporaries);

    later.launch();
    earlier.launch();
    f.checker.verify(size_count);
    for (const Block &block : kept)
        check_pattern(block, 2);
}

void p16_graphs_share_an_arena_on_purpose(Fixture &f)
{
    vramp_graph_arena *arena = f.new_arena();
    std::vector<Block> kept;
    const Graph earlier(f, arena, [&] { f.use_temporaries(1); });
    const size_t arena_bytes = f.pool.stats().graph_bytes;
    const Graph later(f, arena, [&] { kept = f.make_blocks(2); });
    CHECK_EQUAL(f.pool.stats().graph_bytes, arena_bytes);

    for (int round = 0; round < 10; round++) {
        earlier.launch();
        later.launch();
    }
    f.checker.verify(10 * size_count);
    for (const Block &block : kept)
        check_pattern(block, 2);
}

void trim_returns_an_arena_only_once_it_is_destroyed(Fixture &f)
{
    constexpr size_t temporary_bytes = 96 * MiB;
    vramp_graph_arena *arena = f.new_arena();
    std::vector<Block> kept;
    const Graph graph(f, arena, [&] {
        kept = f.make_blocks(1);
        const Block temporary = f.pool.alloc(temporary_bytes, f.stream);
        write_pattern(f.stream.handle, temporary, 2);
        f.consume({temporary}, 2, f.stream);
    });
    CHECK_VRAMP(vramp_pool_trim(f.pool.get, 0));
    CHECK_AT_MOST(temporary_bytes, f.pool.stats().held_bytes);
    graph.launch();
    const size_t free_before = device_free_bytes();

    /* The replay may still be running: the trim has to wait for it. */
    graph.launch();
    vramp_graph_arena_destroy(arena);
    CHECK_VRAMP(vramp_pool_trim(f.pool.get, 0));
    f.checker.verify(2);
    CHECK_AT_MOST(free_before + temporary_bytes / 2, device_free_bytes());

    for (const Block &block : kept) {
        check_pattern(block, 1);
        f.pool.free(block);
    }
    CHECK_VRAMP(vramp_pool_trim(f.pool.get, 0));
    CHECK_EQUAL(f.pool.stats().graph_bytes, 0);
    CHECK_EQUAL(f.pool.stats().held_bytes, 0);
}

void a_graph_replays_on_spilled_memory(Fixture &f)
{
    vramp_graph_arena *arena = f.new_arena();
    const Graph graph(f, arena, [&] {
        const Block block = f.pool.alloc(limit + 16 * MiB, f.stream);
        f.check_capturing();
        write_pattern(f.stream.handle, block, 1);
        f.consume({block}, 1, f.stream);
    });
    CHECK_AT_MOST(16 * MiB, f.pool.stats().spilled_bytes);
    graph.launch();
    graph.launch();
    f.checker.verify(2);
}

} // namespace

int main(int argc, char **argv)
{
    std::vector<Test> tests;
    const auto add = [&](const std::string &name, void (*body)(Fixture &), size_t spill = 0) {
        for (const StreamKind &kind : stream_kinds) {
            const auto run = [=] {
                Fixture fixture(kind, spill);
                body(fixture);
            };
            tests.push_back({name + "_" + kind.name, run});
        }
    };
#define ADD(function) add(#function, function)
    ADD(p9_pool_grows_in_a_capture);
    ADD(p9_another_thread_allocates_and_frees);
    ADD(p9_block_is_freed_on_a_forked_stream);
    ADD(p9_ordinary_block_is_freed_in_a_capture);
    ADD(p9_busy_block_was_freed_just_before_the_capture);
    ADD(waits_for_the_device_are_refused_in_a_capture);
    ADD(p16_kept_block_avoids_an_earlier_graphs_temporaries);
    ADD(p16_graphs_share_an_arena_on_purpose);
    ADD(trim_returns_an_arena_only_once_it_is_destroyed);
    add("a_graph_replays_on_spilled_memory", a_graph_replays_on_spilled_memory, limit);
    return run_tests_on_gpu("graphs", tests, argc, argv);
}
