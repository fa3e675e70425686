/* visit.h: a stay on a card by a thread that is not ours, and that must be left as it was found. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

struct visit {
    void *context; /* the driver's: the runtime cannot tell none from device 0's */
    int capture_mode;
    bool has_begun;
};

/* Selects the device. End the visit even on failure. */
enum status visit_begin(struct visit *visit, int device);
void visit_end(const struct visit *visit);

/* Sets the function pointer at `out`. Nothing links the driver, which may be missing. */
bool visit_find_call(const char *name, void *out);
