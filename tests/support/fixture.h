/* What the library's tests share: a spied-on device, chosen by VRAMP_TEST_DEVICE, with two streams;
 * a pool on request; and short ways to say the usual things. */
#ifndef TEST_FIXTURE_H
#define TEST_FIXTURE_H

#include "support/hold.h"
#include "support/spy.h"

#include <setjmp.h>
#include <stdarg.h>
#include <vramp/vramp.h>

#include <cmocka.h>

#define KIB VR_KIB
#define MIB VR_MIB
#define GIB VR_GIB

/* TSan makes long loops on one thread ten times slower, and finds nothing more in them. */
#if defined(__SANITIZE_THREAD__)
#define THREAD_SANITIZED 1
#elif defined(__has_feature)
#define THREAD_SANITIZED __has_feature(thread_sanitizer)
#else
#define THREAD_SANITIZED 0
#endif

#if defined(__SANITIZE_ADDRESS__) || THREAD_SANITIZED
#define SANITIZED 1
#elif defined(__has_feature)
#define SANITIZED __has_feature(address_sanitizer)
#else
#define SANITIZED 0
#endif

/* Unlike cmocka's own, this tells static analysis that a failure does not return. */
_Noreturn void fixture_fail(const char *what, const char *detail, const char *file, int line);

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : fixture_fail(#condition, "", __FILE__, __LINE__))
#define EXPECT(status, call)                                                                       \
    ((call) == (status) ? (void)0 : fixture_fail(#call, vramp_error_message(), __FILE__, __LINE__))
#define OK(call) EXPECT(VRAMP_OK, call)
#define SAYS(words) REQUIRE(message_has(words))

typedef struct fixture {
    vramp_device *device;
    vramp_stream *a, *b;
    vramp_pool *pool;
    uint32_t *differs; /* pinned; set by a comparison that fails */
} fixture;

extern fixture f;

/* For cmocka. Closing checks the pool, the comparisons, and that the driver got everything back. */
int fixture_open(void **state);
int fixture_close(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, fixture_open, fixture_close)

/* The same with another size for the device, if that is `host`. */
void fixture_open_sized(size_t host_bytes);

/* Exits with 77, a skip, if the tests are for a GPU and there is none. */
void fixture_require_device(void);
bool fixture_on_gpu(void);

/* Makes f.pool. */
void open_pool_with(vramp_pool_options options);
void open_pool(size_t limit, uint64_t flags);
void close_pool(void);

/* A NULL stream means a plain call. */
vramp_status try_alloc(size_t bytes, vramp_stream *stream, void **out);
vramp_status try_free(void *block, vramp_stream *stream);
void *alloc_on(size_t bytes, vramp_stream *stream);
void free_on(void *block, vramp_stream *stream);

void fill_on(void *block, size_t bytes, uint32_t pattern, vramp_stream *stream);
void compare_on(const void *block, size_t bytes, uint32_t pattern, vramp_stream *stream);

/* Waits for the device, and fails if any comparison found another pattern. */
void require_patterns_held(void);

vramp_pool_stats stats(void);
vramp_block_info block_info(const void *address);
bool overlaps(const void *a, size_t a_bytes, const void *b, size_t b_bytes);
bool message_has(const char *words);
void run_in_thread(void *(*function)(void *), void *context);

/* A made-up tree of files under `root`, such as /proc. Folders are made on the way. */
void write_file(const char *root, const char *name, const char *text);
void remove_tree(const char *root);

/* Seeded, and uniform below `bound`. */
uint64_t random_below(uint64_t *state, uint64_t bound);

/* As many in each doubling, from 1 to `largest`. */
size_t random_size(uint64_t *state, size_t largest);

#endif
