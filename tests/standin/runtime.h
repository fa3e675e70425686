/* runtime.h: what the stand-in's files share. */
#pragma once

#include <stdatomic.h>

#include "cuda_runtime_api.h"
#include "standin.h"

struct standin {
    _Atomic uint64_t card_limit_bytes, card_bytes, managed_bytes;
    _Atomic uint64_t n_calls, failing_call, n_lookups, faulting_lookup;
    _Atomic uint64_t n_held, n_advised, n_prefetches, prefetched_bytes, managed_host_bytes;
    _Atomic uint64_t n_host_read_faults, n_host_write_faults, n_card_faults;
    _Atomic bool failure_sticks, call_failed, faulted, no_driver, concurrent_managed, integrated;
    _Atomic enum standin_flaw flaw;
    const char *fault_file, *stall_file, *faultless_thread;
};

extern struct standin standin;

/* Counts a call. Returns `failure` if it is the one to fail, and the sticky error after a fault. */
cudaError_t standin_call(cudaError_t failure);

/* Where the CPU finds memory that a kernel names. Aborts unless the card can reach all of it. */
void *standin_reach(const void *address, size_t size);

int standin_get_range(uintptr_t *start, size_t *size, uintptr_t address); /* cuMemGetAddressRange */

/* The same for a table that a kernel reads here and there, with standin_read(). */
struct reached {
    const char *bytes;
    struct pages *pages; /* if it is managed */
    bool shared;         /* the host may write meanwhile, and then discards what the kernel says */
};
struct reached standin_reach_table(const void *address, size_t size);

/* Returns up to a line of the table, in place or in `room`. */
struct line {
    uint64_t words[8];
};
const void *standin_read(struct reached table, size_t offset, size_t size, struct line *room);

/* Has the stream's thread call `run` on a copy of `arguments`, unless the card faults first. */
cudaError_t standin_enqueue(cudaStream_t stream, void (*run)(void *arguments),
                            const void *arguments, size_t size);
void standin_capture(cudaStream_t stream, bool capturing); /* only what the stream reports */
void standin_drain(void);                                  /* waits for all work enqueued so far */
