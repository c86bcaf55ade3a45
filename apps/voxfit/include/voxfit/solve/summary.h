/* The statistics of one parameter's samples in one voxel. On a GPU a warp does them together.
 * Quantiles are found by halving an interval and counting, which moves no data and never diverges.
 */
#ifndef VOXFIT_SOLVE_SUMMARY_H
#define VOXFIT_SOLVE_SUMMARY_H

#include <voxfit/solve/mcmc.h>

#ifdef __CUDA_ARCH__
#define VOXFIT_LANES 32
#define VOXFIT_OTHER_LANE(x, apart) __shfl_xor_sync(~0U, x, apart)
#else
#define VOXFIT_LANES 1
#define VOXFIT_OTHER_LANE(x, apart) (x)
#endif
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name
#define VOXFIT_ACROSS_LANES(apart) for (int apart = VOXFIT_LANES / 2; apart; (apart) /= 2)

/* So many samples are read once, and kept in registers or on the stack. */
#define VOXFIT_HELD_SAMPLES 1024

typedef struct voxfit_samples {
    const voxfit_work *work;
    size_t item;
    int parameter;
    uint32_t lane;
    float held[VOXFIT_HELD_SAMPLES / VOXFIT_LANES];
} voxfit_samples;

/* Past the last sample it gives NaN, which fails every comparison. */
VOXFIT_FUNCTION float voxfit_read_sample(const voxfit_samples *s, uint32_t sample)
{
    return sample < s->work->chain.kept ? *voxfit_sample(s->work, s->item, s->parameter, sample)
                                        : NAN;
}

/* Runs the statement with `x` as each of the lane's samples, and some NaNs. */
#define VOXFIT_FOR_SAMPLES(s, statement)                                                           \
    do {                                                                                           \
        VOXFIT_EACH (n, VOXFIT_HELD_SAMPLES / VOXFIT_LANES) {                                      \
            if (VOXFIT_LANES == 1 && (uint32_t)n >= (s)->work->chain.kept)                         \
                break;                                                                             \
            float x = (s)->held[n];                                                                \
            statement;                                                                             \
        }                                                                                          \
        for (uint32_t n = VOXFIT_HELD_SAMPLES + (s)->lane; n < (s)->work->chain.kept;              \
             n += VOXFIT_LANES) {                                                                  \
            float x = voxfit_read_sample(s, n);                                                    \
            statement;                                                                             \
        }                                                                                          \
    } while (0)

VOXFIT_FUNCTION uint32_t voxfit_count_up_to(const voxfit_samples *s, float bound)
{
    uint32_t count = 0;
    VOXFIT_FOR_SAMPLES(s, count += x <= bound);
    VOXFIT_ACROSS_LANES (apart)
        count += VOXFIT_OTHER_LANE(count, apart);
    return count;
}

/* The largest of the samples times `sign` that is not above the bound. */
VOXFIT_FUNCTION float voxfit_largest(const voxfit_samples *s, float sign, float bound)
{
    float largest = -INFINITY;
    VOXFIT_FOR_SAMPLES(s, largest = sign * x <= bound && sign * x > largest ? sign * x : largest);
    VOXFIT_ACROSS_LANES (apart)
        largest = fmaxf(largest, VOXFIT_OTHER_LANE(largest, apart));
    return largest;
}

/* The mean of ((x - centre) / unit) to the first or second power. */
VOXFIT_FUNCTION float voxfit_moment(const voxfit_samples *s, float centre, float unit, bool second)
{
    float scale = 1 / unit;
    double sum = 0;
    VOXFIT_FOR_SAMPLES(s, x = isnan(x) ? 0 : (x - centre) * scale; sum += second ? x * x : x);
    VOXFIT_ACROSS_LANES (apart)
        sum += VOXFIT_OTHER_LANE(sum, apart);
    return (float)sum / (float)s->work->chain.kept;
}

/* The sample that is `rank`th from the least, which is first. */
VOXFIT_FUNCTION float voxfit_select(const voxfit_samples *s, uint32_t rank, float low, float high)
{
    for (float middle = low;;) {
        uint32_t count = voxfit_count_up_to(s, middle);
        *(count >= rank ? &high : &low) = middle;
        middle = 0.5F * low + 0.5F * high;
        if (count == rank || !(low < middle && middle < high))
            return voxfit_largest(s, 1, high);
    }
}

VOXFIT_FUNCTION void voxfit_summarize(const voxfit_work *work, size_t item, int parameter,
                                      uint32_t lane)
{
    const voxfit_chain *chain = &work->chain;
    voxfit_samples s;
    s.work = work;
    s.item = item;
    s.parameter = parameter;
    s.lane = lane;
    VOXFIT_EACH (n, VOXFIT_HELD_SAMPLES / VOXFIT_LANES)
        s.held[n] = voxfit_read_sample(&s, n * VOXFIT_LANES + lane);
    float least = -voxfit_largest(&s, -1, INFINITY), most = voxfit_largest(&s, 1, INFINITY);
    float unit = fmaxf(most - least, FLT_MIN), results[VOXFIT_STATISTICS];
    results[VOXFIT_MEAN] = least + unit * voxfit_moment(&s, least, unit, false);
    results[VOXFIT_SD] = unit * sqrtf(voxfit_moment(&s, results[VOXFIT_MEAN], unit, true));
    /* On average, rank / (kept + 1) of the posterior lies below a sample. */
    uint32_t tail = chain->kept < 19 ? 1 : (chain->kept + 21) / 40;
    results[VOXFIT_LOWER] = voxfit_select(&s, tail, least, most);
    results[VOXFIT_MEDIAN] = voxfit_select(&s, (chain->kept + 1) / 2, least, most);
    results[VOXFIT_UPPER] = voxfit_select(&s, chain->kept + 1 - tail, least, most);
    bool whole = voxfit_count_up_to(&s, FLT_MAX) == chain->kept;
    if (lane)
        return;
    VOXFIT_EACH (n, VOXFIT_STATISTICS)
        chain->summaries[(n * VOXFIT_P + parameter) * work->items + item] =
            whole ? results[n] : NAN;
    if (parameter == 0)
        chain->summaries[work->items * VOXFIT_STATISTICS * VOXFIT_P + item] =
            (float)chain->accepted[item] / (float)(chain->steps - chain->burn_in);
}

#endif
