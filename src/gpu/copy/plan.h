/* plan.h: what a filter would get from a card of a given size. Pure, and works without CUDA. */
#pragma once

#include "filter/sieve.h"

enum gpu_placement {
    PLACEMENT_CPU,
    PLACEMENT_MIRROR,
    PLACEMENT_MANAGED,
    PLACEMENT_PINNED,
    PLACEMENT_SIEVE,
};

const char *gpu_placement_name(enum gpu_placement placement);

struct gpu_plan {
    enum gpu_placement placement; /* PLACEMENT_MIRROR (a whole copy), _SIEVE or _CPU */
    uint64_t card_bytes;
    double passed_share; /* of absent keys, those that a full filter's sieve leaves to the host */
};

/* `layers` need no tables: filter_plan() gives one. */
struct gpu_plan gpu_plan(const struct layer *layers, size_t n_layers, uint64_t limit_bytes);

/* ---- For the placer ---- */

/* How much of a filter the card holds. Each level needs at least the bytes of the one before. */
enum card_level { LEVEL_NONE, LEVEL_COARSE_SIEVE, LEVEL_SIEVE, LEVEL_WHOLE, N_CARD_LEVELS };

/* Gives each layer's sieve, with a fold of 0 if the layer goes whole, and returns the bytes. A
 * sieve that can be trimmed fills `room_bytes`, if that is more than its level needs. */
uint64_t plan_sieves(const struct layer *layers, size_t n_layers, enum card_level level,
                     uint64_t room_bytes, struct sieve *sieves);

/* One filter's claim on the card. */
struct card_claim {
    uint64_t needs_bytes[N_CARD_LEVELS];
    uint64_t refused_bytes;             /* this much, or more, proved not to be there */
    uint64_t held_bytes, granted_bytes; /* more than the level needs only if it can_trim */
    enum card_level held, granted;
    bool can_trim;
    struct card_claim *prev, *next;
};

/* Fills in needs_bytes, and forgets any refusal. */
void plan_claim(struct card_claim *claim, const struct layer *layers, size_t n_layers);

/* Sets each `granted`. Every filter gets the first level before any gets the next, since the step
 * from the CPU to a sieve gains the most. At each level, those that hold it already come first.
 * Sieves that can be trimmed then share what is left. */
void plan_grant(struct card_claim *claims, uint64_t limit_bytes);
