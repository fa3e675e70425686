/* discard.h: a loopback server that throws each request away: the TCP and TLS ceilings. */
#pragma once

#include "bench/stage.h"

/* Sends it the packed lookups of the stage's cell, for half as long as the cell runs. */
enum status discard_measure(const struct stage *stage, bool uses_tls, double *keys_per_s);
