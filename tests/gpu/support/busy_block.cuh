/* A block that a held stream has yet to read. The test frees it in some way, and has another stream
 * overwrite what the pool gives next. If the pool lets that stream run early, the reader sees it.
 */
#ifndef VRAMP_TESTS_GPU_BUSY_BLOCK_CUH
#define VRAMP_TESTS_GPU_BUSY_BLOCK_CUH

#include "handles.cuh"

class BusyBlock
{
  public:
    BusyBlock(const Pool &pool, size_t bytes, const Stream &reader)
        : block(pool.alloc(bytes, reader)), pool_(pool)
    {
        write_pattern(reader.handle, block, old_seed);
        hold_.start(reader.handle);
        checker_.queue(reader.handle, block, old_seed);
    }

    /* Takes and writes a block of the same size, and then lets the reader go. Waits for nothing. */
    void overwrite_from(const Stream &writer, Place place = here())
    {
        successor_ = pool_.alloc(block.bytes, writer, place);
        write_pattern(writer.handle, successor_, new_seed, place);
        hold_.release(place);
    }

    void verify(Place place = here()) const
    {
        checker_.verify(1, place);
        check_pattern(successor_, new_seed, place);
    }

    const Block block;

  private:
    static constexpr uint32_t old_seed = 101;
    static constexpr uint32_t new_seed = 102;

    const Pool &pool_;
    Block successor_ = {};
    Checker checker_;
    Hold hold_;
};

#endif
