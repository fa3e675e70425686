/* arithmetic.h: sums and products of random arrays, on the card and on the CPU. */
#pragma once

#include "gpu/selftest/run.h"

void selftest_arithmetic(struct selftest *test);
