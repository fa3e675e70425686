/* standin.h: the controls of a card that the CPU plays.
 *
 * Each stream is a thread, so work overlaps as it does on a card. The host cannot read card memory,
 * and a kernel that strays outside what the card can reach aborts the program, as does asking for
 * more managed memory than is free. Managed pages move as the driver moves them, and each fault is
 * counted.
 *
 * A program that cannot call these sets them in its environment:
 *   STANDIN_CARD_BYTES=N       standin_set_card_bytes(N)
 *   STANDIN_FAIL_CALL=N        standin_fail_call(N, false)
 *   STANDIN_FAULT_AT_LAUNCH=N  the Nth lookup kernel faults; placing a filter runs a few
 *   STANDIN_FAULT_FILE=PATH    the first lookup kernel to find that file there faults
 *   STANDIN_STALL_FILE=PATH    a lookup kernel that finds that file makes PATH.seen, and waits
 *                              until the first is gone
 *   STANDIN_FAULTLESS=NAME     a write fault on a thread of that name aborts the program
 *   STANDIN_NO_DRIVER=1        there is no card */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { STANDIN_PAGE_BYTES = 65536 }; /* of managed memory */

/* Not counted among the devices, but a caller may select it and have memory there. */
enum { STANDIN_OTHER_DEVICE = 7 };
int standin_device(void); /* this thread's, or -1 if it has no context */

/* A sound card of 1 GiB, with all counts at 0. Nothing may be running. */
void standin_reset(void);

void standin_set_card_bytes(uint64_t size_bytes);
void standin_set_concurrent_managed(bool supported);
void standin_set_integrated(bool integrated);

/* The `n`th call from now fails, and if `sticky` so do all after it. Polls that find work still
 * running do not count. A failed call that allocates is out of memory. */
void standin_fail_call(uint64_t n, bool sticky);
bool standin_call_failed(void);

void standin_fault(void);       /* queued work is dropped, and every later call fails */
void standin_stall(bool stall); /* work that is enqueued meanwhile does not start */
bool standin_has_stalled_work(void);
void standin_step(void); /* lets the oldest piece of that work run */

enum standin_flaw {
    STANDIN_SOUND,
    STANDIN_FINDS_NOTHING,
    STANDIN_FINDS_EVERYTHING,
    STANDIN_DROPS_UPLOADS, /* patches of more than a few lines are lost */
    STANDIN_ADDS_WRONGLY,
    STANDIN_REFUSES_MANAGED,
    STANDIN_REFUSES_ADVICE,
};
void standin_set_flaw(enum standin_flaw flaw);

struct standin_counts {
    uint64_t n_calls, n_own_calls; /* by all threads, and ever by this one */
    uint64_t n_held;               /* allocations, registrations, streams and events */
    uint64_t card_bytes, managed_bytes;
    uint64_t managed_host_bytes; /* in pages that the host has */
    uint64_t n_advised;
    uint64_t n_prefetches, prefetched_bytes; /* to the card */
    uint64_t n_host_read_faults;             /* on a page that the host lacks */
    uint64_t n_host_write_faults; /* on a page that both have, which the card then loses */
    uint64_t n_card_faults;       /* on a page that the card lacks */
};
struct standin_counts standin_counts(void);
