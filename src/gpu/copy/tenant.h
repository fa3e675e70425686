/* tenant.h: a filter as the placer sees it: its claim on the card, its copy, and what others have
 * signalled about it. The CPU answers for it while the placer works on it. */
#pragma once

#include "gpu/copy/card_copy.h"

/* Catching up slows writers, so with no lookups it waits until they have paused this long. */
enum { PAUSE_NS = 50000000 };

struct tenant {
    struct card_claim claim; /* first, since the placer's list of claims is its list of tenants */
    struct card_copy copy;

    /* Any thread may read. */
    _Atomic enum gpu_placement placement;
    _Atomic uint64_t card_bytes;

    /* Signals to the placer. */
    _Atomic uint64_t size_bytes; /* of all its layers */
    _Atomic bool listed;         /* it is large enough to have a claim */
    _Atomic bool reshaped;       /* its layers changed */
    _Atomic bool behind;         /* writes left it withdrawn */
    _Atomic bool wanted;         /* someone waits for it to catch up */
    _Atomic uint64_t written_ns; /* when it was last written while behind */

    /* The placer's. */
    _Atomic uint64_t rests_until_ns; /* lookups do not ask it to catch up before then */
    bool needs_reshaping, announced;
};

/* ---- Signals. Each returns whether the placer must be told ---- */

/* For writers, one at a time, with the write lock. */
bool tenant_note_layers(struct tenant *tenant);
bool tenant_note_effects(struct tenant *tenant, struct bytes effects);

bool tenant_note_miss(struct tenant *tenant); /* a lookup found the copy not live */

/* ---- The steps of a round, in order. Each blocks if it has work, so hold no lock ---- */

struct round {
    struct card_queue queue;
    bool refused;      /* a grant proved too large */
    bool awaits_pause; /* some filter is behind and still being written */
};

void tenant_survey(struct tenant *tenant, struct round *round);      /* claims for its layers */
void tenant_apply_grant(struct tenant *tenant, struct round *round); /* frees what must go */
void tenant_revive(struct tenant *tenant, struct round *round); /* allocates, uploads, verifies */
