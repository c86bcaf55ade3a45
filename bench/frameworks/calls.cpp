// The cost of allocating and freeing through whichever allocator PyTorch is using.
// Requests are drawn a batch at a time, and the clock is read only around a batch.
#include <c10/cuda/CUDACachingAllocator.h>

#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <exception>
#include <random>
#include <string>
#include <vector>

namespace
{

constexpr size_t batch = 1000;

c10::DataPtr allocate(size_t bytes)
{
    return c10::cuda::CUDACachingAllocator::get()->allocate(bytes);
}

class Workload
{
  public:
    // NOLINTNEXTLINE(cert-msc51-cpp): every allocator is to get the same requests
    Workload(size_t smallest, size_t largest, size_t live)
        : smallest_(static_cast<double>(smallest)),
          range_(static_cast<double>(largest) / smallest_), blocks_(live)
    {
        for (c10::DataPtr &block : blocks_)
            block = allocate(draw_size());
    }

    // Returns the nanoseconds for one allocation and one free.
    double time_batch()
    {
        std::array<size_t, batch> sizes{};
        std::array<c10::DataPtr *, batch> victims{};
        for (size_t i = 0; i < batch; i++) {
            sizes[i] = draw_size();
            if (!blocks_.empty())
                victims[i] = &blocks_[random_() % blocks_.size()];
        }

        const auto start = std::chrono::steady_clock::now();
        if (blocks_.empty()) {
            for (const size_t size : sizes)
                allocate(size);
        } else {
            for (size_t i = 0; i < batch; i++) {
                victims[i]->clear();
                *victims[i] = allocate(sizes[i]);
            }
        }
        const auto taken = std::chrono::steady_clock::now() - start;
        return std::chrono::duration<double, std::nano>(taken).count() / batch;
    }

  private:
    size_t draw_size()
    {
        const double share = std::uniform_real_distribution<>()(random_);
        return static_cast<size_t>(smallest_ * std::pow(range_, share));
    }

    double smallest_;
    double range_;
    std::vector<c10::DataPtr> blocks_;
    std::mt19937_64 random_;
};

} // namespace

// Sizes are log-uniform. With no `live` blocks a step is a pair; else it replaces a random one.
// Writes a figure for each of the batches. Returns null, or a message that lasts to the next call.
extern "C" __attribute__((visibility("default"))) const char *
time_calls(size_t smallest, size_t largest, size_t live, size_t batches, double *nanoseconds)
{
    static std::string message;
    try {
        Workload work(smallest, largest, live);
        for (size_t i = 0; i < batches; i++)
            nanoseconds[i] = work.time_batch();
        return nullptr;
    } catch (const std::exception &error) {
        message = error.what();
        return message.c_str();
    }
}
