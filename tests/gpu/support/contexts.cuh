/* Threads whose current context is not the device's. */
#ifndef VRAMP_TESTS_GPU_CONTEXTS_CUH
#define VRAMP_TESTS_GPU_CONTEXTS_CUH

#include "handles.cuh"

#include <cudaTypedefs.h>

/* Through the runtime, so that the program starts, and skips, on a machine with no driver. */
template <typename Function> Function driver_function(const char *name)
{
    void *function = nullptr;
#if CUDART_VERSION >= 12050
    CHECK_CUDA(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
#else
    CHECK_CUDA(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault));
#endif
    CHECK(function != nullptr);
    return reinterpret_cast<Function>(function);
}

/* Make it on the main thread: any call of the runtime gives a thread a current context. */
struct Driver {
    CUcontext current() const
    {
        CUcontext context = nullptr;
        CHECK_EQUAL(get_current(&context), CUDA_SUCCESS);
        return context;
    }

    /* Unlike its handle, this changes if the context is destroyed and made again. */
    unsigned long long current_id() const
    {
        unsigned long long id = 0;
        CHECK_EQUAL(get_id(current(), &id), CUDA_SUCCESS);
        return id;
    }

    PFN_cuDeviceGet_v2000 get_device = driver_function<decltype(get_device)>("cuDeviceGet");
    PFN_cuCtxCreate_v11040 create = driver_function<decltype(create)>("cuCtxCreate");
    PFN_cuCtxDestroy_v4000 destroy = driver_function<decltype(destroy)>("cuCtxDestroy");
    PFN_cuCtxPushCurrent_v4000 push = driver_function<decltype(push)>("cuCtxPushCurrent");
    PFN_cuCtxPopCurrent_v4000 pop = driver_function<decltype(pop)>("cuCtxPopCurrent");
    PFN_cuCtxGetCurrent_v4000 get_current =
        driver_function<decltype(get_current)>("cuCtxGetCurrent");
    PFN_cuCtxGetId_v12000 get_id = driver_function<decltype(get_id)>("cuCtxGetId");
};

/* Runs steps on new threads, whose current context is none, or a second one on the same GPU. */
class Stranger : Uncopyable
{
  public:
    explicit Stranger(bool with_context)
    {
        if (!with_context)
            return;
        CUdevice device = 0;
        CUcontext popped = nullptr;
        CHECK_EQUAL(driver_.get_device(&device, 0), CUDA_SUCCESS);
        CHECK_EQUAL(driver_.create(&context_, nullptr, 0, 0, device), CUDA_SUCCESS);
        CHECK_EQUAL(driver_.pop(&popped), CUDA_SUCCESS);
    }

    ~Stranger()
    {
        if (context_ != nullptr)
            driver_.destroy(context_);
    }

    void run(const std::function<void()> &step, Place place = here()) const
    {
        on_new_thread([&] {
            CUcontext popped = nullptr;
            if (context_ != nullptr)
                CHECK_EQUAL(driver_.push(context_), CUDA_SUCCESS);
            CHECK(driver_.current() == context_);
            step();
            if (driver_.current() != context_)
                fail_test("the current context has changed", place);
            if (context_ != nullptr)
                CHECK_EQUAL(driver_.pop(&popped), CUDA_SUCCESS);
            if (driver_.current() != nullptr)
                fail_test("a context was left on the thread's stack", place);
        });
    }

  private:
    Driver driver_;
    CUcontext context_ = nullptr;
};

#endif
