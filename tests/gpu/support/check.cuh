/* Checks, and the runner that reports them through cmocka.
 *
 * A failed check throws. cmocka's own would jump past the destructors that release a held stream or
 * end a capture, so that one failure caused many; and they cannot be used on a second thread.
 */
#ifndef VRAMP_TESTS_GPU_CHECK_CUH
#define VRAMP_TESTS_GPU_CHECK_CUH

#include <cuda_runtime.h>
#include <vramp/vramp.h>

#include <functional>
#include <string>
#include <vector>

constexpr size_t KiB = 1024;
constexpr size_t MiB = 1024 * KiB;
constexpr size_t GiB = 1024 * MiB;

/* As a default argument, here() is the caller's line: failures in helpers point at the test. */
struct Place {
    const char *file;
    int line;
};

inline Place here(const char *file = __builtin_FILE(), int line = __builtin_LINE())
{
    return {file, line};
}

[[noreturn]] void fail_test(const std::string &message, Place place = here());
[[noreturn]] void skip_test(const std::string &reason);

/* For destructors: fails the test once it has returned. */
void fail_test_later(const std::string &message);

void check_cuda(cudaError_t error, const char *what, Place place = here());
void check_status(vramp_status status, vramp_status expected, const char *what,
                  Place place = here());
void check_at_most(size_t low, size_t high, const char *what, Place place = here());
void check_equal(size_t actual, size_t expected, const char *what, Place place = here());

#define CHECK(condition) ((condition) ? (void)0 : fail_test("false: " #condition))
#define CHECK_EQUAL(actual, expected) check_equal(actual, expected, #actual)
#define CHECK_AT_MOST(low, high) check_at_most(low, high, #low " <= " #high)
#define CHECK_CUDA(call) check_cuda(call, #call)
#define CHECK_VRAMP(call) check_status(call, VRAMP_OK, #call)
#define CHECK_STATUS(call, expected) check_status(call, expected, #call)

/* Runs `body` on a new thread and waits for it. Its failure is the caller's. */
void on_new_thread(const std::function<void()> &body);

struct Test {
    std::string name;
    std::function<void()> body;
};

#define TEST(function) (Test{#function, function})

/* Returns the exit status, which is 77 without a GPU. argv[1] may be a pattern of names to run. */
int run_tests_on_gpu(const char *suite, std::vector<Test> tests, int argc, char **argv);

#endif
