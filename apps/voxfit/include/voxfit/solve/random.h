/* Philox4x32-7 (Salmon, Moraes, Dror and Shaw, 2011): random bits as a function of a counter. */
#ifndef VOXFIT_SOLVE_RANDOM_H
#define VOXFIT_SOLVE_RANDOM_H

#include <voxfit/model.h>

VOXFIT_FUNCTION void voxfit_random(uint64_t seed, uint64_t position, uint32_t step, uint32_t part,
                                   uint32_t *bits)
{
    uint32_t a = (uint32_t)position, b = (uint32_t)(position >> 32), c = step, d = part;
    for (uint32_t turn = 0; turn < 7; turn++) {
        uint64_t first = (uint64_t)a * 0xD2511F53U, second = (uint64_t)c * 0xCD9E8D57U;
        a = (uint32_t)(second >> 32) ^ b ^ ((uint32_t)seed + turn * 0x9E3779B9U);
        b = (uint32_t)second;
        c = (uint32_t)(first >> 32) ^ d ^ ((uint32_t)(seed >> 32) + turn * 0xBB67AE85U);
        d = (uint32_t)first;
    }
    bits[0] = a;
    bits[1] = b;
    bits[2] = c;
    bits[3] = d;
}

#endif
