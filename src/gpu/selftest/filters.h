/* filters.h: each layout's samples, held to their promise on the CPU and then to the CPU's answers
 * on the card. */
#pragma once

#include "gpu/selftest/run.h"

void selftest_filters(struct selftest *test);
