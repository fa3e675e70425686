/* chance.h: how many hits a filter's false positives can give a read. Pure functions. */
#pragma once

#include <stdint.h>

/* The least number, from 1, that a read of `n_keys` absent keys reaches with no more than this
 * chance, if each is a hit at `error_rate`. It is n_keys + 1 if no number is so rare. */
uint64_t chance_min_hits(uint64_t n_keys, double error_rate, double chance);
