/* Managed memory and the rest of the process: system calls, mappings, forks, threads and RAM. */
#include "base/ram.h"
#include "managed/fault.h"
#include "managed/rig.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static char *data;

static void m2_system_calls_work_under_a_host_lease(void **state)
{
    (void)state;
    open_managed(0, (vramp_managed_options){0});
    data = new_buffer(4 * MIB);
    int file = memfd_create("m2", 0);
    device_writes(data, 2 * MIB, 1, f.a);
    REQUIRE(pwrite(file, data, MIB, 0) == -1 && errno == EFAULT);

    vramp_range ranges[] = {range_of(data + 4, MIB, READ),
                            range_of(data + 3 * MIB, MIB, OVERWRITE)};
    vramp_lease lease = 0;
    OK(vramp_managed_acquire_host(rig.managed, ranges, 2, &lease));
    REQUIRE(pwrite(file, data + 4, MIB, 0) == MIB && pread(file, data + 3 * MIB, MIB, 0) == MIB);
    release(lease);
    close(file);
    device_reads(data + 3 * MIB, MIB, 1, f.a);
    REQUIRE(counters().faults == 0);
}

static size_t mappings(void)
{
    size_t count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    REQUIRE(maps);
    for (int c; (c = getc_unlocked(maps)) != EOF;)
        count += c == '\n';
    fclose(maps);
    return count;
}

/* Writes each `stride`th page's own number into it. */
static void dirty_pages(size_t bytes, size_t stride)
{
    size_t before = mappings();
    for (size_t page = 0; page < bytes / PAGE; page += stride) {
        *(volatile uint32_t *)(data + page * PAGE) = (uint32_t)page;
        if (page / stride % 9000 == 0)
            assert_in_range(mappings(), 0, before + 17000);
    }
}

static void check_some_pages(size_t bytes, size_t stride)
{
    for (size_t page = 0; page < bytes / PAGE; page += stride * 10007) {
        device_reads(data + page * PAGE, 4, (uint32_t)page, f.a);
        device_reads(data + page * PAGE + 4, 2 * PAGE - 4, 0, f.a);
        REQUIRE(host_has(data + page * PAGE, 4, (uint32_t)page));
    }
}

static void m4_alternate_pages_are_dirtied_over_4_gib(void **state)
{
    (void)state;
    size_t bytes = SANITIZED ? 320 * MIB : 4 * GIB;
    if (vr_ram_available("") < bytes * 3 / 4) {
        puts("skipped: it needs 3 GiB of RAM");
        skip();
    }
    open_managed(16 * MIB, (vramp_managed_options){.host_limit_bytes = bytes});
    data = new_buffer(bytes);
    dirty_pages(bytes, 2);
    check_some_pages(bytes, 2);
    REQUIRE(counters().faults < bytes / PAGE / 16);
}

/* Too sparse for whole units to be opened, so that each page would keep two mappings. */
static void m4_scattered_pages_keep_few_mappings_and_stay_exact(void **state)
{
    (void)state;
    size_t stride = 40, pages = SANITIZED ? 10000 : 34000, bytes = pages * stride * PAGE;
    open_managed(16 * MIB, (vramp_managed_options){.host_limit_bytes = bytes});
    data = new_buffer(bytes);
    vramp_lease lease = acquire(data + 3 * PAGE, PAGE, WRITE, NULL);
    dirty_pages(bytes, stride);
    /* What a host lease holds has stayed open. */
    REQUIRE(getcwd(data + 3 * PAGE, PAGE));
    release(lease);
    assert_int_equal(where(data, bytes).host_bytes, (pages + 1) * PAGE);
    check_some_pages(bytes, stride);
}

static void m4_mappings_that_the_program_used_up_are_a_status(void **state)
{
    (void)state;
    char limit[32] = "";
    FILE *file = fopen("/proc/sys/vm/max_map_count", "re");
    size_t most = file && fgets(limit, sizeof limit, file) ? strtoull(limit, NULL, 10) : 0;
    if (file)
        fclose(file);
    if (SANITIZED || most == 0 || most > 300000) {
        puts("skipped: sanitizers need mappings, or the system allows too many");
        skip();
    }
    open_managed(0, (vramp_managed_options){0});
    data = new_buffer(8 * MIB);
    device_writes(data, 8 * MIB, 1, f.a);
    release(acquire(data, 8 * MIB, READ, NULL));
    release(acquire(data, 8 * MIB, WRITE, f.a));
    for (size_t unit = 0; unit < 4; unit++)
        REQUIRE(host_has(data + unit * 2 * MIB + PAGE, 4, 1));
    char *filler = mmap(NULL, 2 * most * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(filler != MAP_FAILED);
    for (size_t i = 0; i < most && mprotect(filler + 2 * i * PAGE, PAGE, PROT_READ) == 0; i++) {
    }
    /* Closing our own four pages makes room for a few others, but not for sixteen. */
    bool served = host_has(data + MIB, 4, 1);
    vramp_range ranges[16];
    for (size_t i = 0; i < VR_COUNT(ranges); i++)
        ranges[i] = range_of(data + (2 * i + 1) * PAGE, PAGE, OVERWRITE);
    vramp_lease lease = 0;
    vramp_status status = vramp_managed_acquire_host(rig.managed, ranges, VR_COUNT(ranges), &lease);
    munmap(filler, 2 * most * PAGE);
    REQUIRE(served && status == VRAMP_ERROR_HOST_MEMORY);
    SAYS("vm.max_map_count");
    REQUIRE(host_has(data, 8 * MIB, 1));
    host_writes(data + PAGE, 4, 2);
    device_reads(data + PAGE, 4, 2, f.a);
}

static int fork_and(int (*body)(void))
{
    fflush(NULL);
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0)
        _exit(body());
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    return status;
}

static int scribble(void)
{
    signal(SIGSEGV, SIG_DFL);
    *(volatile uint32_t *)data = 9;
    return 0;
}

static int try_to_map_over_it(void)
{
    return mmap(data, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == data;
}

static vramp_lease inherited;

static int call_everything(void)
{
    vramp_lease lease = 0;
    bool refused =
        try_acquire(range_of(data, MIB, WRITE), NULL, &lease, NULL) == VRAMP_ERROR_FORKED &&
        vramp_managed_discard(rig.managed, data, MIB) == VRAMP_ERROR_FORKED;
    bool ignored = vramp_managed_release(rig.managed, inherited) == VRAMP_OK &&
                   vramp_managed_free(rig.managed, data) == VRAMP_OK &&
                   vramp_managed_destroy(rig.managed) == VRAMP_OK;
    return !refused || !ignored;
}

static int start_afresh(void)
{
    vramp_device_options options = {.struct_size = sizeof options, .name = "host"};
    vramp_device *device;
    vramp_managed *own;
    void *buffer;
    if (vramp_device_open(&options, &device) || vramp_managed_create(&device, 1, NULL, &own) ||
        vramp_managed_alloc(own, MIB, NULL, &buffer))
        return 1;
    host_writes(buffer, MIB, 9);
    return !host_has(buffer, MIB, 9) || vramp_managed_destroy(own);
}

static void m5_a_forked_child_cannot_change_the_parents_data(void **state)
{
    (void)state;
    open_managed(0, (vramp_managed_options){0});
    data = new_buffer(MIB);
    inherited = acquire(data, MIB, WRITE, NULL);
    host_writes(data, MIB, 1);
    REQUIRE(fork_and(scribble) != 0);
    REQUIRE(fork_and(try_to_map_over_it) == 0);
    REQUIRE(fork_and(call_everything) == 0);
    /* TSan allows no new thread after a fork. */
    REQUIRE(THREAD_SANITIZED || fork_and(start_afresh) == 0);
    release(inherited);
    REQUIRE(host_has(data, MIB, 1));
    device_reads(data, MIB, 1, f.a);
}

enum {
    THREADS = 12,
    ROUNDS = 40
};

static pthread_barrier_t barrier;

static void add_to_own_word(void *word)
{
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        pthread_barrier_wait(&barrier);
        *(volatile uint32_t *)word += 1000;
        pthread_barrier_wait(&barrier);
    }
}

static void m5_many_threads_fault_on_one_page(void **state)
{
    (void)state;
    open_managed(0, (vramp_managed_options){0});
    data = new_buffer(MIB);
    errand *threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = errand_start(add_to_own_word, data + 4 * i);
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        device_writes(data, PAGE, round, f.a);
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
        device_reads(data, 4 * THREADS, round + 1000, f.a);
    }
    for (size_t i = 0; i < THREADS; i++)
        errand_finish(threads[i]);
    pthread_barrier_destroy(&barrier);
    assert_int_equal(counters().bytes_to_host, ROUNDS * PAGE);
}

typedef struct __attribute__((packed)) straddler {
    volatile uint64_t value;
} straddler;

static atomic_bool stop;

static void nap(void *unused)
{
    (void)unused;
    usleep(1000);
}

/* Its page always has a kernel queued. */
static void keep_launching(void *page)
{
    vramp_stream *stream = page == data + 2 * MIB ? f.a : f.b;
    for (int i = 0; !stop; i++) {
        vramp_lease lease = acquire(page, PAGE, WRITE, stream);
        OK(vramp_stream_call(stream, nap, NULL));
        release(lease);
        if (i % 4 == 3)
            OK(vramp_stream_synchronize(stream));
    }
}

static void m5_one_access_straddles_two_pages(void **state)
{
    (void)state;
    open_managed(0, (vramp_managed_options){0});
    data = new_buffer(4 * MIB);
    char *border = data + 2 * MIB;
    straddler *word = (straddler *)(border - 4);
    device_writes(data, 2 * MIB, 1, f.a);
    device_writes(border, 2 * MIB, 2, f.a);
    REQUIRE(word->value == 0x200000001 && copied() == 2 * PAGE);

    /* It needs both at once, though each is taken back while it waits for the other. */
    stop = false;
    errand *rivals[] = {errand_start(keep_launching, border - PAGE),
                        errand_start(keep_launching, border)};
    for (int i = 0; i < 10; i++) {
        while (where(border - 4, 8).host_bytes)
            usleep(100);
        word->value += 0x100000001;
    }
    stop = true;
    errand_finish(rivals[0]);
    errand_finish(rivals[1]);
    device_reads(border - 4, 4, 11, f.a);
    device_reads(border, 4, 12, f.a);
}

/* Whether threads take the pages back in time is chance, so here the handler's part is played. */
static void m5_faults_in_turn_at_a_border_get_both_pages(void **state)
{
    (void)state;
    open_managed(0, (vramp_managed_options){0});
    data = new_buffer(MIB);
    for (int turn = 0; turn < 3; turn++) {
        device_writes(data, MIB, 1, f.a);
        REQUIRE(vr_fault_serve((uintptr_t)data + PAGE - (turn % 2 ? 0 : 4), VR_WRITABLE));
        assert_int_equal(where(data, MIB).host_bytes, turn < 2 ? PAGE : 2 * PAGE);
    }
}

static void a_write_is_served_where_the_system_calls_it_a_read(void **state)
{
    (void)state;
    open_managed(0, (vramp_managed_options){0});
    data = new_buffer(MIB);
    device_writes(data, MIB, 1, f.a);
    REQUIRE(vr_fault_serve((uintptr_t)data, VR_CLOSED) && where(data, 4).device_bytes == PAGE);
    REQUIRE(vr_fault_serve((uintptr_t)data, VR_CLOSED) && where(data, 4).device_bytes == 0);
    host_writes(data, 4, 2);
    REQUIRE(counters().faults == 2);
    /* One more may be that of an access which a signal's handler overtook, but not any number. */
    int served = 0;
    while (served < 100 && vr_fault_serve((uintptr_t)data, VR_CLOSED))
        served++;
    assert_in_range(served, 1, 99);
}

static void m6_running_out_of_either_memory_is_a_status(void **state)
{
    (void)state;
    open_managed(4 * MIB, (vramp_managed_options){.host_limit_bytes = 16 * MIB});
    data = new_buffer(12 * MIB);
    device_writes(data, 4 * MIB, 1, f.a);
    void *more = NULL;
    EXPECT(VRAMP_ERROR_HOST_MEMORY, vramp_managed_alloc(rig.managed, 4 * MIB + 1, NULL, &more));
    SAYS("asked 4.00 MiB, other buffers 12.00 MiB, limit 16.00 MiB");
    vramp_lease lease = 0;
    EXPECT(VRAMP_ERROR_OVER_LIMIT,
           try_acquire(range_of(data, 6 * MIB, OVERWRITE), f.a, &lease, NULL));

    /* What was admitted can all be touched, and evicted. */
    more = new_buffer(4 * MIB);
    device_writes(more, 4 * MIB, 2, f.a);
    host_writes(data + 4 * MIB, 8 * MIB, 1);
    REQUIRE(host_has(data, 12 * MIB, 1) && host_has(more, 4 * MIB, 2));
    REQUIRE(counters().ram_bytes == 16 * MIB);
    OK(vramp_managed_free(rig.managed, more));
    new_buffer(4 * MIB);
}

static void m7_the_host_budget_comes_from_the_cgroup(void **state)
{
    (void)state;
    static char root[] = "/tmp/vramp-m7-XXXXXX";
    REQUIRE(mkdtemp(root));
    write_file(root, "proc/meminfo", "MemAvailable: 1073741824 kB\n");
    write_file(root, "proc/self/cgroup", "0::/slurm/job/step\n");
    write_file(root, "sys/fs/cgroup/slurm/job/step/memory.max", "max\n");
    write_file(root, "sys/fs/cgroup/slurm/job/memory.max", "125829120\n");
    write_file(root, "sys/fs/cgroup/slurm/job/memory.current", "20971520\n");
    open_managed(0, (vramp_managed_options){0});
    rig.managed->root = root;
    assert_int_equal(counters().host_limit_bytes, 90 * MIB);
    new_buffer(60 * MIB);
    /* The cgroup does not know of that buffer yet, and another vramp_managed must. */
    vramp_managed *second;
    void *more = NULL;
    OK(vramp_managed_create(&f.device, 1, NULL, &second));
    second->root = root;
    EXPECT(VRAMP_ERROR_HOST_MEMORY, vramp_managed_alloc(second, 31 * MIB, NULL, &more));
    SAYS("cgroup");
    OK(vramp_managed_alloc(second, 30 * MIB, NULL, &more));
    OK(vramp_managed_destroy(second));
    remove_tree(root);
}

int main(void)
{
    fixture_require_device();
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(m2_system_calls_work_under_a_host_lease),
        MANAGED_TEST(m4_alternate_pages_are_dirtied_over_4_gib),
        MANAGED_TEST(m4_scattered_pages_keep_few_mappings_and_stay_exact),
        MANAGED_TEST(m4_mappings_that_the_program_used_up_are_a_status),
        MANAGED_TEST(m5_a_forked_child_cannot_change_the_parents_data),
        MANAGED_TEST(m5_many_threads_fault_on_one_page),
        MANAGED_TEST(m5_one_access_straddles_two_pages),
        MANAGED_TEST(m5_faults_in_turn_at_a_border_get_both_pages),
        MANAGED_TEST(a_write_is_served_where_the_system_calls_it_a_read),
        MANAGED_TEST(m6_running_out_of_either_memory_is_a_status),
        MANAGED_TEST(m7_the_host_budget_comes_from_the_cgroup),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
