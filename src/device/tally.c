#include "device/tally.h"

#include "base/arithmetic.h"

#include <math.h>
#include <string.h>

#define SIGN ((uint64_t)1 << 63)
#define HIDDEN_BIT ((uint64_t)1 << 52)
#define INFINITE_BITS ((uint64_t)0x7FF << 52)
#define INFINITE_KEY (SIGN | INFINITE_BITS)
#define DIGIT_MASK 0xFFFFFFFFU

static double from_bits(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static double from_key(uint64_t key)
{
    return from_bits(key & SIGN ? key ^ SIGN : ~key);
}

void vr_tally_add(vr_tally *tally, double term)
{
    uint64_t bits;
    memcpy(&bits, &term, sizeof bits);
    uint64_t key = bits & SIGN ? ~bits : bits | SIGN;
    tally->most = vr_max(tally->most, key);
    tally->least = vr_max(tally->least, ~key);

    unsigned exponent = bits >> 52 & 0x7FF, place = exponent ? exponent - 1 : 0;
    uint64_t mantissa = (bits & (HIDDEN_BIT - 1)) | (exponent ? HIDDEN_BIT : 0);
    uint64_t upper = mantissa >> (32 - place % 32);
    int64_t sign = bits & SIGN ? -1 : 1, *digits = &tally->digits[place / 32];
    digits[0] += sign * (int64_t)(mantissa << place % 32 & DIGIT_MASK);
    digits[1] += sign * (int64_t)(upper & DIGIT_MASK);
    digits[2] += sign * (int64_t)(upper >> 32);
}

/* Leaves the sign in the top digit, and 32 bits in each of the others. */
static void carry(int64_t *digits)
{
    for (size_t i = 0; i + 1 < VR_TALLY_DIGITS; i++) {
        digits[i + 1] += digits[i] >> 32;
        digits[i] &= DIGIT_MASK;
    }
}

void vr_tally_merge(vr_tally *into, const vr_tally *from)
{
    vr_tally part = *from;
    carry(part.digits);
    for (size_t i = 0; i < VR_TALLY_DIGITS; i++)
        into->digits[i] += part.digits[i];
    carry(into->digits);
    into->most = vr_max(into->most, from->most);
    into->least = vr_max(into->least, from->least);
}

static uint64_t bit(const int64_t *digits, size_t place)
{
    return (uint64_t)digits[place / 32] >> place % 32 & 1;
}

/* The bits of the double nearest to carried digits that are not negative. */
static uint64_t round_digits(const int64_t *digits)
{
    size_t used = VR_TALLY_DIGITS;
    while (used && !digits[used - 1])
        used--;
    size_t length = used ? (used - 1) * 32 + vr_log2((size_t)digits[used - 1]) + 1 : 0;
    size_t dropped = vr_subtract(length, 53);
    uint64_t mantissa = 0;
    for (size_t place = length; place-- > dropped;)
        mantissa = mantissa << 1 | bit(digits, place);
    if (dropped && bit(digits, dropped - 1)) {
        uint64_t up = mantissa & 1;
        for (size_t place = dropped - 1; place-- && !up;)
            up = bit(digits, place);
        mantissa += up;
    }
    /* The hidden bit, and a mantissa that rounding has overflowed, both carry into the exponent. */
    return vr_min(((uint64_t)dropped << 52) + mantissa, INFINITE_BITS);
}

static bool has_nan(const vr_tally *tally)
{
    return tally->most > INFINITE_KEY || tally->least > INFINITE_KEY;
}

double vr_tally_sum(const vr_tally *tally)
{
    bool above = tally->most == INFINITE_KEY, below = tally->least == INFINITE_KEY;
    if (has_nan(tally) || (above && below))
        return NAN;
    if (above || below)
        return above ? INFINITY : -INFINITY;
    vr_tally sum = *tally;
    carry(sum.digits);
    bool negative = sum.digits[VR_TALLY_DIGITS - 1] < 0;
    for (size_t i = 0; negative && i < VR_TALLY_DIGITS; i++)
        sum.digits[i] = -sum.digits[i];
    carry(sum.digits);
    return from_bits(round_digits(sum.digits) | (negative ? SIGN : 0));
}

double vr_tally_least(const vr_tally *tally)
{
    return has_nan(tally) ? NAN : tally->least ? from_key(~tally->least) : INFINITY;
}

double vr_tally_most(const vr_tally *tally)
{
    return has_nan(tally) ? NAN : tally->most ? from_key(tally->most) : -INFINITY;
}
