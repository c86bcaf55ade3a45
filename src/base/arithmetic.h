/* Units, rounding and the branch hints that the warm path uses. */
#ifndef VR_ARITHMETIC_H
#define VR_ARITHMETIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VR_KIB ((size_t)1 << 10)
#define VR_MIB ((size_t)1 << 20)
#define VR_GIB ((size_t)1 << 30)
#define VR_CACHE_LINE 64

#define VR_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define VR_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define VR_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
/* A flat function has all its callees inlined, across files too, but for those kept out of line. */
#define VR_FLAT __attribute__((flatten))
#define VR_OUT_OF_LINE __attribute__((noinline))

_Static_assert(sizeof(size_t) == 8 && sizeof(void *) == 8, "vramp needs a 64-bit machine");

static inline size_t vr_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t vr_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t vr_clamp(size_t value, size_t low, size_t high)
{
    return vr_min(vr_max(value, low), high);
}

/* Stops at SIZE_MAX. */
static inline size_t vr_add(size_t a, size_t b)
{
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

/* Stops at SIZE_MAX. */
static inline size_t vr_multiply(size_t a, size_t b)
{
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

/* Rounds up. */
static inline size_t vr_divide_up(size_t a, size_t b)
{
    return a / b + (a % b != 0);
}

/* value * part / whole, to the nearest; `part` is at most `whole`. */
static inline size_t vr_share(size_t value, size_t part, size_t whole)
{
    return (size_t)((__extension__(unsigned __int128) value * part + whole / 2) / whole);
}

/* Stops at 0. */
static inline size_t vr_subtract(size_t a, size_t b)
{
    return a > b ? a - b : 0;
}

/* `unit` is a power of two. */
static inline size_t vr_round_down(size_t value, size_t unit)
{
    return value & ~(unit - 1);
}

/* The caller has bounded `value`, so that this cannot wrap. */
static inline size_t vr_round_up(size_t value, size_t unit)
{
    return vr_round_down(value + unit - 1, unit);
}

/* Rounds down; `value` is not 0. */
static inline unsigned vr_log2(size_t value)
{
    return 63U - (unsigned)__builtin_clzll(value);
}

static inline bool vr_is_power_of_two(size_t value)
{
    return value != 0 && (value & (value - 1)) == 0;
}

#endif
