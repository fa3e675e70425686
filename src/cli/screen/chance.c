/* chance.c: the binomial distribution's tail, summed from its far end. */
#include "cli/screen/chance.h"

#include <math.h>

#include "base/bytes.h"

static double log_factorial(uint64_t n)
{
    int sign;
    return lgamma_r((double)n + 1, &sign);
}

uint64_t chance_min_hits(uint64_t n_keys, double error_rate, double chance)
{
    if (error_rate >= 1)
        return n_keys + 1;
    /* By Bernstein's inequality, under 1e-14 of the chance lies past this. */
    double mean = (double)n_keys * error_rate;
    uint64_t n_hits = min_u64(n_keys, (uint64_t)(mean + 8.2 * sqrt(mean)) + 24);
    double log_odds = log(error_rate) - log1p(-error_rate), tail = 0;
    double log_term = log_factorial(n_keys) - log_factorial(n_hits) -
                      log_factorial(n_keys - n_hits) + (double)n_hits * log_odds +
                      (double)n_keys * log1p(-error_rate);
    for (; n_hits > 0; n_hits--) {
        tail += exp(log_term);
        if (tail > chance * (1 + 1e-9)) /* so that rounding does not settle a tie */
            break;
        log_term += log((double)n_hits / (double)(n_keys - n_hits + 1)) - log_odds;
    }
    return n_hits + 1;
}
