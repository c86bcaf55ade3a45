/* Scrambles a number, for hashing and for repeatable random draws. */
#ifndef VRAMP_CLI_MIX_H
#define VRAMP_CLI_MIX_H

#include <stdint.h>

/* SplitMix64: its sequence is mix_bits of a counter that advances by this. */
#define MIX_STEP 0x9e3779b97f4a7c15U
static inline uint64_t mix_bits(uint64_t x)
{
    x += MIX_STEP;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

#endif
