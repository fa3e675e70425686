/* card.h: one device: its faults, its memory, and host memory that it can reach. Any thread. */
#pragma once

#include "filter/filter.h"
#include "gpu/device/errors.h"
#include "gpu/device/visit.h"
#include "gpu/options.h"
#include "kernels/kernels.h"

struct card {
    struct gpu_options options; /* with the memory that suits the card */
    char name[128];
    struct budget budget;   /* for tables, copied or managed */
    uint64_t reserve_bytes; /* left free for the driver and for other programs */
    _Atomic uint64_t pinned_bytes;
    _Atomic uint64_t hang_ns; /* work that takes longer never ends */
    _Atomic bool hung;        /* calls that wait for the card, as freeing does, would not return */

    /* card_fail()'s. */
    _Atomic bool failing;     /* the first thread to set it describes the fault */
    _Atomic bool tables_lost; /* some were in managed memory */
    _Atomic bool faulted;     /* for good; set last */
    char fault[256];

    /* managed.c's. */
    struct table_allocator managed_tables; /* only frees: it is for tables that were admitted */
    _Atomic uint64_t managed_bytes;
    void (*on_room)(void *context);
    void *room_context;

    /* The launcher's, apart from what every lookup reads. */
    _Alignas(LINE_BYTES) _Atomic uint64_t n_launches;
    _Atomic uint64_t n_patched_lines;
};

/* Gives up on the card, for the reason in the status message. Hold no lock. */
void card_fail(struct card *card);

/* Begins the visit, which must be zeros, if there is such a device. */
enum status card_open(struct card *card, const struct gpu_options *options, struct visit *visit);
enum status card_select(const struct card *card); /* each thread must, or visit, before any call */
enum status card_free_bytes(uint64_t *out);
int card_attribute(int device, enum cudaDeviceAttr which); /* -1 if it will not say */

/* Not charged to the budget. */
enum status card_alloc(uint64_t size_bytes, void **out);
void card_free(struct card *card, void *address); /* NULL is fine */

enum side { SIDE_CARD, SIDE_HOST };

enum status card_advise_read_mostly(const struct card *card, void *managed, uint64_t size_bytes);
enum status card_prefetch(const struct card *card, void *managed, uint64_t size_bytes,
                          enum side side, cudaStream_t stream);

/* Lets the card reach `host`, at *address. */
enum status card_pin(struct card *card, void *host, uint64_t size_bytes, void **address);
void card_unpin(struct card *card, void *host, uint64_t size_bytes);

/* Our own huge pages rather than the runtime's, so that they outlive a fault. */
struct pinned {
    char *host, *address;
    uint64_t size_bytes;
};

enum status pinned_new(struct card *card, uint64_t size_bytes, struct pinned *out);
void pinned_free(struct card *card, struct pinned *pinned); /* all zeros is fine */

/* Where the card sees a place in the region. */
static inline void *pinned_address(const struct pinned *pinned, const void *host)
{
    return pinned->address + ((const char *)host - pinned->host);
}

void card_nap(void); /* between polls of work that proves long */
