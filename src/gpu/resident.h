/* resident.h: a lookup whose keys and answers lie in the caller's card memory, on its stream.
 *
 * One thread makes all the calls, holding no filter's lock. None waits for another of the caller's
 * streams. They need no `struct gpu`, and the memory may be any card's. */
#pragma once

#include "gpu/device/visit.h"
#include "gpu/gpu.h"

struct resident {
    const char *keys;
    uint8_t *present; /* a byte for each key */
    size_t n_keys;
    void *stream;

    /* resident.c's. */
    int device;
    struct visit visit;
};

/* Checks the memory and the stream. The rest of *lookup must be zeros. End it even on failure. */
enum status resident_begin(struct resident *lookup);
void resident_end(const struct resident *lookup);

/* Enqueues all of the lookup, with every write that was noted before the call. STATUS_BUSY if the
 * card cannot give final answers just now; it may then be getting ready to. */
enum status resident_launch(const struct resident *lookup, struct gpu_filter *placed,
                            enum job_input input);

/* These wait for the stream. A copy comes after the work on it, and goes either way. */
enum status resident_await(const struct resident *lookup);
enum status resident_copy(const struct resident *lookup, void *to, const void *from,
                          size_t size_bytes);
