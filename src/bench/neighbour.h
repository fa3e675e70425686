/* neighbour.h: how long bystanders wait while another client does something heavy. */
#pragma once

#include "bench/trial.h"

/* Runs a cell that has a neighbour, on a daemon of its own. */
enum status neighbour_run(const struct bench_setup *setup, const struct cell *cell,
                          struct trial *trial);
