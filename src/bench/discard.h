/* discard.h: a loopback server that reads each request and throws it away: the TCP ceiling. */
#pragma once

#include "bench/stage.h"

/* Sends it the packed lookups of the stage's cell, for half as long as the cell runs. */
enum status discard_measure(const struct stage *stage, double *keys_per_s);
