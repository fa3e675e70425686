/* tenant.c: when one filter's copy takes each of its steps, and what comes of a failure. */
#include "gpu/copy/tenant.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

enum {
    /* A copy that writers keep ahead of must leave time for the others. */
    MAX_UPLOADS_PER_ROUND = 4,
    /* A prefetch makes the next write to each page fault. One that writes overtook is not tried
     * again for this many times as long as it took, unless they pause. */
    REST_FACTOR = 15,
};

bool tenant_note_layers(struct tenant *tenant)
{
    struct card_copy *copy = &tenant->copy;
    if (!card_copy_note_layers(copy))
        return false;
    uint64_t size_bytes = filter_table_bytes(copy->filter);
    tenant->size_bytes = size_bytes;
    if (!tenant->listed && size_bytes < copy->card->options.min_filter_bytes)
        return false;
    tenant->reshaped = true;
    return true;
}

bool tenant_note_effects(struct tenant *tenant, struct bytes effects)
{
    card_copy_note_effects(&tenant->copy, effects);
    if (tenant->copy.n_tables == 0 || tenant->copy.live)
        return false;
    tenant->written_ns = clock_monotonic_ns();
    return !atomic_exchange(&tenant->behind, true);
}

bool tenant_note_miss(struct tenant *tenant)
{
    return tenant->behind && clock_monotonic_ns() >= tenant->rests_until_ns &&
           !atomic_exchange(&tenant->wanted, true);
}

/* With the filter's lock. */
static void stake_claim(struct tenant *tenant)
{
    struct layer layers[FILTER_MAX_LAYERS];
    plan_claim(&tenant->claim, layers, card_copy_copied_layers(&tenant->copy, layers));
}

void tenant_survey(struct tenant *tenant, struct round *round __attribute__((unused)))
{
    if (!tenant->reshaped)
        return;
    rwlock_read(tenant->copy.lock);
    tenant->reshaped = false;
    stake_claim(tenant);
    rwlock_end_read(tenant->copy.lock);
    tenant->needs_reshaping = true;
}

static void show_placement(struct tenant *tenant)
{
    const struct card_copy *copy = &tenant->copy;
    enum gpu_placement placement = copy->n_tables > 0 ? PLACEMENT_MIRROR : PLACEMENT_CPU;
    uint64_t card_bytes = 0;
    for (size_t i = 0; i < copy->n_tables; i++) {
        const struct card_table *table = &copy->tables[i];
        if (table->home != HOME_COPY)
            placement = table->home == HOME_PINNED ? PLACEMENT_PINNED : PLACEMENT_MANAGED;
        card_bytes += table->sieve.size_bytes;
    }
    tenant->card_bytes = card_bytes;
    tenant->placement = copy->sieved ? PLACEMENT_SIEVE : placement;
}

/* Want of memory only lowers what the filter may be granted. Anything else is the card's fault. */
static void handle_failure(struct tenant *tenant, struct round *round, enum status status)
{
    struct card_claim *claim = &tenant->claim;
    if (status == STATUS_NO_MEMORY)
        log_info("a filter could not be placed as planned: %s", status_message());
    else
        card_fail(tenant->copy.card);
    card_queue_quiesce(&round->queue);
    claim->refused_bytes = claim->granted_bytes;
    claim->held = LEVEL_NONE;
    claim->held_bytes = 0;
    (void)card_copy_reshape(&tenant->copy, LEVEL_NONE, 0);
    if (!tenant->copy.card->tables_lost)
        show_placement(tenant);
    round->refused = true;
}

static void announce(const struct tenant *tenant)
{
    const struct card_claim *claim = &tenant->claim;
    const struct card *card = tenant->copy.card;
    struct short_text whole = text_size(tenant->size_bytes);
    if (card->options.quiet || card->faulted || card->options.memory == GPU_MEMORY_PINNED ||
        claim->granted == LEVEL_WHOLE)
        return;
    if (claim->granted == LEVEL_NONE)
        log_info("a filter of %s does not fit the GPU, even as a sieve: the CPU serves it",
                 whole.text);
    else
        log_info("a filter of %s does not fit the GPU: it gets a sieve of %s", whole.text,
                 text_size(claim->granted_bytes).text);
}

void tenant_apply_grant(struct tenant *tenant, struct round *round)
{
    struct card_claim *claim = &tenant->claim;
    bool regranted = claim->granted != claim->held ||
                     (claim->can_trim && claim->granted_bytes != claim->held_bytes);
    if (!regranted && !tenant->needs_reshaping)
        return;
    if (regranted || !tenant->announced)
        announce(tenant);
    tenant->announced = true;
    tenant->needs_reshaping = false;
    if (regranted && !tenant->copy.card->tables_lost) {
        tenant->placement = PLACEMENT_CPU;
        tenant->card_bytes = 0;
    }
    claim->held = claim->granted;
    claim->held_bytes = claim->granted_bytes;
    enum status status = card_copy_reshape(&tenant->copy, claim->granted, claim->granted_bytes);
    if (status != STATUS_OK)
        handle_failure(tenant, round, status);
}

/* A write since the list was sent puts this off, and the filter is a mirror meanwhile. */
static bool try_moving(struct tenant *tenant)
{
    struct card_copy *copy = &tenant->copy;
    if (!card_copy_can_move(copy))
        return false;
    rwlock_write(copy->lock);
    bool moves = card_copy_begin_move(copy);
    if (moves)
        stake_claim(tenant);
    rwlock_end_write(copy->lock);
    return moves;
}

/* Leaves the copy withdrawn if writers have overtaken it or changed the layers. */
static enum status try_going_live(struct tenant *tenant, struct round *round)
{
    struct card_copy *copy = &tenant->copy;
    enum status status = verify_copy(copy, &round->queue);
    if (status != STATUS_OK)
        return status == STATUS_BUSY ? STATUS_OK : status;
    bool moves = try_moving(tenant);
    rwlock_read(copy->lock);
    card_copy_go_live(copy);
    show_placement(tenant);
    rwlock_end_read(copy->lock);
    return moves ? card_copy_end_move(copy, &round->queue) : STATUS_OK;
}

static enum status catch_up(struct tenant *tenant, struct round *round)
{
    struct card_copy *copy = &tenant->copy;
    uint64_t start_ns = clock_monotonic_ns();
    bool was_live = copy->live;
    enum status status = STATUS_OK;
    for (int i = 0; i < MAX_UPLOADS_PER_ROUND; i++) {
        card_copy_withdraw(copy);
        if (!was_live || i > 0)
            status = upload_copy(copy, &round->queue);
        if (status != STATUS_OK || copy->leaving || tenant->reshaped)
            return status;
        status = try_going_live(tenant, round);
        if (status != STATUS_OK || copy->live)
            return status;
    }
    /* Lookups then come to the launcher, which asks for another try. Writes might never pause. */
    show_placement(tenant);
    uint64_t now_ns = clock_monotonic_ns();
    if (copy->has_moved)
        tenant->rests_until_ns = now_ns + REST_FACTOR * (now_ns - start_ns);
    return STATUS_OK;
}

/* Whether the placer has more to do for a copy that has its tables. */
static bool is_unfinished(const struct card_copy *copy)
{
    return !copy->live || card_copy_can_move(copy);
}

void tenant_revive(struct tenant *tenant, struct round *round)
{
    struct card_copy *copy = &tenant->copy;
    if (copy->n_tables == 0 || copy->card->faulted || (!tenant->behind && !is_unfinished(copy)))
        return;
    bool wanted = atomic_exchange(&tenant->wanted, false);
    uint64_t written_ns = tenant->written_ns;
    enum status status = STATUS_OK;
    if (!copy->views) {
        status = card_copy_allocate(copy, &round->queue);
        wanted = true;
    }
    if (status == STATUS_OK && (wanted || clock_monotonic_ns() - written_ns >= PAUSE_NS)) {
        tenant->behind = false; /* first, so that a write from now on sets it again */
        if (is_unfinished(copy))
            status = catch_up(tenant, round);
    }
    if (status != STATUS_OK)
        handle_failure(tenant, round, status);
    else if (tenant->behind || is_unfinished(copy))
        round->awaits_pause = true;
}
