#include "check.cuh"
#include "kernels.cuh"

#include <csetjmp>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <thread>

/* Last, since its macros clash with the C++ library. */
extern "C" {
#include <cmocka.h>
}

namespace
{

struct Skip : std::runtime_error {
    using std::runtime_error::runtime_error;
};

enum class Outcome {
    passed,
    skipped,
    failed
};

bool failed_in_destructor;

Outcome run_body(const Test &test)
{
    failed_in_destructor = false;
    try {
        test.body();
        CHECK_CUDA(cudaDeviceSynchronize());
        CHECK_CUDA(cudaGetLastError());
        return failed_in_destructor ? Outcome::failed : Outcome::passed;
    } catch (const Skip &reason) {
        print_message("skipped: %s\n", reason.what());
        return Outcome::skipped;
    } catch (const std::exception &error) {
        print_error("%s\n", error.what());
        /* Leave no error behind for the next test. */
        cudaDeviceSynchronize();
        cudaGetLastError();
        return Outcome::failed;
    }
}

void report(void **state)
{
    const Outcome outcome = run_body(*static_cast<const Test *>(*state));
    if (outcome == Outcome::skipped)
        skip();
    assert_true(outcome == Outcome::passed);
}

int set_up(void **)
{
    return run_body(TEST(load_kernels)) == Outcome::passed ? 0 : -1;
}

} // namespace

void fail_test(const std::string &message, Place place)
{
    throw std::runtime_error(std::string(place.file) + ":" + std::to_string(place.line) + ": " +
                             message);
}

void skip_test(const std::string &reason)
{
    throw Skip(reason);
}

void fail_test_later(const std::string &message)
{
    print_error("%s\n", message.c_str());
    failed_in_destructor = true;
}

void check_cuda(cudaError_t error, const char *what, Place place)
{
    if (error != cudaSuccess)
        fail_test(std::string(what) + ": " + cudaGetErrorName(error), place);
}

void check_status(vramp_status status, vramp_status expected, const char *what, Place place)
{
    if (status == expected)
        return;
    std::string message = std::string(what) + ": expected \"" + vramp_status_text(expected) +
                          "\", got \"" + vramp_status_text(status) + "\"";
    if (status != VRAMP_OK)
        message += std::string(": ") + vramp_error_message() + " (driver code " +
                   std::to_string(vramp_error_driver_code()) + ")";
    fail_test(message, place);
}

void check_at_most(size_t low, size_t high, const char *what, Place place)
{
    if (low > high)
        fail_test(std::string(what) + ", but " + std::to_string(low) + " > " + std::to_string(high),
                  place);
}

void check_equal(size_t actual, size_t expected, const char *what, Place place)
{
    if (actual != expected)
        fail_test(std::string(what) + " is " + std::to_string(actual) + ", not " +
                      std::to_string(expected),
                  place);
}

void on_new_thread(const std::function<void()> &body)
{
    std::exception_ptr failure;
    std::thread([&] {
        try {
            body();
        } catch (...) {
            failure = std::current_exception();
        }
    }).join();
    if (failure)
        std::rethrow_exception(failure);
}

int run_tests_on_gpu(const char *suite, std::vector<Test> tests, int argc, char **argv)
{
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess || count == 0) {
        printf("%s skipped: there is no usable GPU (%s)\n", suite, cudaGetErrorString(error));
        return 77;
    }
    unsetenv("VRAMP_LIMIT"); /* the tests rely on the default */
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);

    std::vector<CMUnitTest> table;
    table.reserve(tests.size());
    for (Test &test : tests)
        table.push_back({test.name.c_str(), report, nullptr, nullptr, &test});
    return _cmocka_run_group_tests(suite, table.data(), table.size(), set_up, nullptr) ? 1 : 0;
}
