/* plan.c: whole copy, sieve or CPU, for one filter or for all that share a card. */
#include "gpu/copy/plan.h"

/* The fewest bits a key that a sieve is folded to: it then passes 4% or 17% of absent keys. */
static const double min_bits_per_key[N_CARD_LEVELS] = {
    [LEVEL_SIEVE] = 7.5, [LEVEL_COARSE_SIEVE] = 5};

/* A trimmed sieve passes as many with these, and then takes whatever room is left. */
static const double min_trimmed_bits_per_key[N_CARD_LEVELS] = {
    [LEVEL_SIEVE] = 5.25, [LEVEL_COARSE_SIEVE] = 3};

/* Each sieved layer adds its whole passed share, so the oldest stay whole while they are together
 * under this fraction of the filter. */
enum { WHOLE_LAYERS_DIVISOR = 32 };

const char *gpu_placement_name(enum gpu_placement placement)
{
    static const char *const names[] = {"cpu", "mirror", "managed", "pinned", "sieve"};
    return names[placement];
}

static struct sieve sieve_at(const struct layer *layer, enum card_level level, uint64_t room_bytes)
{
    if (sieve_can_trim(layer)) {
        double bytes = min_trimmed_bits_per_key[level] * (double)layer->capacity / 8;
        return sieve_within(layer, max_u64((uint64_t)bytes, room_bytes));
    }
    double unfolded_bits = 8.0 * (double)sieve_of(layer, 1).size_bytes;
    double bits_per_key = unfolded_bits / (double)max_u64(layer->capacity, 1);
    return sieve_of(layer, max_u64((uint64_t)(bits_per_key / min_bits_per_key[level]), 1));
}

uint64_t plan_sieves(const struct layer *layers, size_t n_layers, enum card_level level,
                     uint64_t room_bytes, struct sieve *sieves)
{
    uint64_t filter_bytes = 0, passed_bytes = 0, card_bytes = 0;
    for (size_t i = 0; i < n_layers; i++)
        filter_bytes += layers[i].size_bytes;
    for (size_t i = 0; i < n_layers; i++) {
        sieves[i] = (struct sieve){.n_lines = layers[i].size_bytes / LINE_BYTES,
                                   .size_bytes = layers[i].size_bytes};
        passed_bytes += layers[i].size_bytes;
        if (level != LEVEL_WHOLE && passed_bytes > filter_bytes / WHOLE_LAYERS_DIVISOR) {
            struct sieve sieve = sieve_at(&layers[i], level, room_bytes);
            if (sieve.size_bytes < layers[i].size_bytes)
                sieves[i] = sieve;
        }
        card_bytes += sieves[i].size_bytes;
    }
    return card_bytes;
}

void plan_claim(struct card_claim *claim, const struct layer *layers, size_t n_layers)
{
    struct sieve sieves[FILTER_MAX_LAYERS];
    for (enum card_level level = LEVEL_NONE + 1; level < N_CARD_LEVELS; level++)
        claim->needs_bytes[level] = plan_sieves(layers, n_layers, level, 0, sieves);
    claim->can_trim = n_layers == 1 && sieve_can_trim(layers);
    claim->refused_bytes = UINT64_MAX;
}

static void grant_level(struct card_claim *claims, enum card_level level, bool to_holders,
                        uint64_t *left_bytes)
{
    for (struct card_claim *claim = claims; claim; claim = claim->next) {
        uint64_t extra_bytes = claim->needs_bytes[level] - claim->needs_bytes[claim->granted];
        if ((claim->held >= level) == to_holders && extra_bytes <= *left_bytes &&
            claim->needs_bytes[level] < claim->refused_bytes) {
            claim->granted = level;
            *left_bytes -= extra_bytes;
        }
    }
}

static bool takes_spare_room(const struct card_claim *claim)
{
    return claim->can_trim && claim->granted != LEVEL_NONE && claim->granted != LEVEL_WHOLE;
}

/* Another size means a new upload, during which the CPU serves the filter. So a sieve leaves about
 * 1% for filters that come later, and grows only by an eighth or more. */
static uint64_t trimmed_bytes(const struct card_claim *claim, uint64_t spare_bytes)
{
    uint64_t least = claim->needs_bytes[claim->granted];
    uint64_t most = min_u64(least + spare_bytes, claim->needs_bytes[claim->granted + 1]);
    most = min_u64(most, claim->refused_bytes / 8 * 7);
    if (claim->held == claim->granted && claim->held_bytes >= least && claim->held_bytes <= most &&
        most - claim->held_bytes < claim->held_bytes / 8)
        return claim->held_bytes;
    return max_u64(least, most - most / 128);
}

static void grant_spare_room(struct card_claim *claims, uint64_t left_bytes)
{
    uint64_t n_takers = 0;
    for (const struct card_claim *claim = claims; claim; claim = claim->next)
        n_takers += takes_spare_room(claim);
    for (struct card_claim *claim = claims; claim; claim = claim->next) {
        claim->granted_bytes = claim->needs_bytes[claim->granted];
        if (takes_spare_room(claim))
            claim->granted_bytes = trimmed_bytes(claim, left_bytes / n_takers--);
        left_bytes -= claim->granted_bytes - claim->needs_bytes[claim->granted];
    }
}

void plan_grant(struct card_claim *claims, uint64_t limit_bytes)
{
    for (struct card_claim *claim = claims; claim; claim = claim->next)
        claim->granted = LEVEL_NONE;
    for (enum card_level level = LEVEL_NONE + 1; level < N_CARD_LEVELS; level++) {
        grant_level(claims, level, true, &limit_bytes);
        grant_level(claims, level, false, &limit_bytes);
    }
    grant_spare_room(claims, limit_bytes);
}

struct gpu_plan gpu_plan(const struct layer *layers, size_t n_layers, uint64_t limit_bytes)
{
    struct card_claim claim = {0};
    plan_claim(&claim, layers, n_layers);
    plan_grant(&claim, limit_bytes);
    if (claim.granted == LEVEL_NONE)
        return (struct gpu_plan){.placement = PLACEMENT_CPU};

    struct sieve sieves[FILTER_MAX_LAYERS];
    struct gpu_plan plan = {
        .placement = claim.granted == LEVEL_WHOLE ? PLACEMENT_MIRROR : PLACEMENT_SIEVE,
        .card_bytes = plan_sieves(layers, n_layers, claim.granted, claim.granted_bytes, sieves),
    };
    for (size_t i = 0; i < n_layers; i++)
        if (sieves[i].fold)
            plan.passed_share += (1 - plan.passed_share) *
                                 sieve_pass_share(&layers[i], &sieves[i], layers[i].capacity);
    return plan;
}
