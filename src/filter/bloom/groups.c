/* groups.c: conditional adds that fit the open layer, on one thread or on many.
 *
 * Many threads guess that every group goes in. Each takes a stripe of the table through the whole
 * batch, in order, and notes which bits each key set. The hits then give a better guess, and the
 * few blocks that it affects are taken back and done again. A guess that confirms itself is the
 * result of taking the groups one by one, since each verdict rests only on earlier ones. Bits that
 * were there before are never cleared, and nearly every block comes from memory only once. */
#include "base/crew.h"
#include "filter/bloom/bloom.h"
#include "filter/bloom/group_keys.h"
#include "filter/bloom/probe.h"
#include "filter/growth.h"
#include "filter/twins.h"

/* Sizes are weights: see group_rule.h. */
enum {
    ALONE_PASS = 4096, /* its arrays are on the stack */
    ALONE_STEP = 4 * ALONE_PASS,
    MIN_THREADS = 4,   /* sorting and counting cost as much again as the add itself */
    MIN_SHARE = 2048,  /* for each thread: less does not repay the steps */
    MAX_SHARE = 16384, /* in probes: more would not stay in its cache */
    MAX_PROBES = GROUPS_AMPLE_KEYS + GROUPS_AMPLE_KEYS / 4,
    N_MARKS = 1 << 14,
};

/* Counts new keys, and returns where their digests go, if anywhere. */
static char *note_added(struct change *change, size_t n_keys)
{
    struct layer_state *open = state_open_layer(change->filter);
    if (n_keys == 0)
        return NULL;
    open->layer.n_keys += n_keys;
    open->counts_changed = true;
    return change_append(change, EFFECT_BLOOM_KEYS, open->layer.serial, n_keys * sizeof(uint64_t));
}

/* Ask for little more than is used: a commit keeps its spare room until it is on the disk. */
static bool reserve_keys(struct change *change, size_t n_keys)
{
    return change_reserve(change, 2 * (size_t)EFFECT_HEADER_BYTES + n_keys * sizeof(uint64_t)) ==
           STATUS_OK;
}

/* ---- One thread. It stops at a group that is too large for the arrays of `groups`. ---- */

static void add_alone(struct change *change, struct group_run *run, struct group_keys groups,
                      size_t max_weight)
{
    const struct filter *filter = change->filter;
    while (run->add.n_applied < run->add.n_groups) {
        size_t end = max_u64(run_end_within(run, ALONE_PASS), run->add.n_applied + 1);
        if (run_weight(run, end) > max_weight || !reserve_keys(change, run_weight(run, end)))
            return;
        groups.run = *run;
        groups.run.add.n_groups = end;
        group_keys_gather(&groups, filter);
        size_t n_fresh =
            filter->more->simd->bloom_take_groups(&state_open_layer(filter)->layer, &groups);
        char *to = note_added(change, n_fresh);
        if (to)
            memcpy(to, groups.keys, n_fresh * sizeof *groups.keys);
        run_advance(run, end);
    }
}

/* ---- Many threads. Their tasks are in turn parts of the batch, and stripes of the table. ---- */

struct part {
    _Alignas(LINE_BYTES) struct group_keys groups;
    uint32_t *places;              /* of each key's probes, stage by stage */
    uint32_t bins[CREW_MAX_TASKS]; /* how many probes it has in each stripe, and then where */
    size_t n_fresh;
    bool is_unsettled;
    char *effects;
};

/* There is one, for whoever has the crew. */
static struct batch {
    const struct filter *filter;
    const struct layer *layer;
    size_t first_group;
    unsigned n_parts, n_stripes, stage_stripes;
    uint32_t stripe_starts[CREW_MAX_TASKS + 1];
    struct part parts[CREW_MAX_TASKS];

    uint64_t keys[MAX_PROBES]; /* by part */
    uint32_t ends[2 * MAX_PROBES], places[MAX_PROBES];
    uint8_t guesses[MAX_PROBES], added[MAX_PROBES / 8 + CREW_MAX_TASKS * LINE_BYTES];

    uint64_t hashes[MAX_PROBES]; /* by stripe */
    uint32_t groups[MAX_PROBES], picked[MAX_PROBES];
    struct outcome outcomes[MAX_PROBES];
} batch;

/* Leaves each probe's stripe in its place. */
static void count_part(unsigned index)
{
    struct part *part = &batch.parts[index];
    const struct group_add *add = &part->groups.run.add;
    group_keys_gather(&part->groups, batch.filter);
    memset(batch.guesses + add->n_applied - batch.first_group, 0, add->n_groups - add->n_applied);
    const struct layer_shape shape = batch.layer->shape;
    uint64_t scale = UINT64_MAX / shape.n_cells * batch.stage_stripes;
    uint32_t bins[CREW_MAX_TASKS] = {0}, *place = part->places;
    for (unsigned stage = 0; stage < batch.layer->shape.n_stages; stage++)
        for (size_t i = 0, first = (size_t)stage * batch.stage_stripes; i < part->groups.n_keys;
             i++) {
            uint64_t block = bloom_block(&shape, bloom_stage_hash(part->groups.keys[i], stage));
            bins[ *place++ = (uint32_t)(first + multiply_high(block, scale))]++;
        }
    memcpy(part->bins, bins, sizeof bins);
}

static void lay_out_stripes(void)
{
    uint32_t at = 0;
    for (unsigned stripe = 0; stripe < batch.n_stripes; stripe++) {
        for (struct part *part = batch.parts; part < batch.parts + batch.n_parts; part++) {
            uint32_t n_probes = part->bins[stripe];
            part->bins[stripe] = at;
            at += n_probes;
        }
        batch.stripe_starts[stripe + 1] = at;
    }
}

static void sort_part(unsigned index)
{
    struct part *part = &batch.parts[index];
    const struct group_keys groups = part->groups;
    size_t first = groups.run.add.n_applied, n_groups = groups.run.add.n_groups - first;
    uint32_t *place = part->places, first_index = (uint32_t)(first - batch.first_group);
    for (unsigned stage = 0; stage < batch.layer->shape.n_stages; stage++)
        for (size_t group = 0, i = 0; group < n_groups; group++)
            for (size_t end = groups.ends[2 * group + 1]; i < end; i++, place++) {
                uint32_t at = *place = part->bins[*place]++;
                batch.hashes[at] = bloom_stage_hash(groups.keys[i], stage);
                batch.groups[at] = first_index + (uint32_t)group;
            }
}

static size_t probes_of(unsigned stripe, struct probes *out)
{
    uint32_t first = batch.stripe_starts[stripe];
    *out = (struct probes){layer_stage(batch.layer, stripe / batch.stage_stripes),
                           batch.layer->shape,
                           batch.hashes + first,
                           batch.groups + first,
                           batch.guesses,
                           batch.outcomes + first};
    return batch.stripe_starts[stripe + 1] - first;
}

static void try_stripe(unsigned stripe)
{
    struct probes probes;
    size_t n_probes = probes_of(stripe, &probes);
    batch.filter->more->simd->bloom_try_probes(&probes, NULL, n_probes);
}

/* A block is done again from its first probe that changed. So, needlessly but with the same result,
 * are those that share its mark. */
static void retry_stripe(unsigned stripe)
{
    struct probes probes;
    size_t n_probes = probes_of(stripe, &probes), n_picked = 0;
    uint32_t *picked = batch.picked + batch.stripe_starts[stripe];
    bool marks[N_MARKS] = {0};
    for (uint32_t i = 0; i < n_probes; i++) {
        bool *mark = &marks[bloom_block(&probes.shape, probes.hashes[i]) % N_MARKS];
        if (*mark | ((probes.guesses[probes.groups[i]] >= GUESS_CHANGED) &
                     (probes.outcomes[i].lacked != 0))) {
            *mark = true;
            picked[n_picked++] = i;
        }
    }
    batch.filter->more->simd->bloom_try_probes(&probes, picked, n_picked);
}

/* Of a key, in all stages together. */
static inline struct outcome outcome_of(const struct part *part, size_t key)
{
    struct outcome all = batch.outcomes[part->places[key]];
    for (unsigned stage = 1; stage < batch.layer->shape.n_stages; stage++) {
        struct outcome one = batch.outcomes[part->places[stage * part->groups.n_keys + key]];
        all = (struct outcome){all.lacked | one.lacked, all.set_words | one.set_words};
    }
    return all;
}

static void judge_part(unsigned index)
{
    struct part *part = &batch.parts[index];
    const struct group_run run = part->groups.run;
    const uint32_t *ends = part->groups.ends;
    size_t at = 0, n_fresh = 0;
    bool is_unsettled = false;
    for (size_t group = run.add.n_applied; group < run.add.n_groups; group++, ends += 2) {
        size_t n_absent[2] = {0};
#pragma GCC unroll 2
        for (size_t half = 0; half < 2; half++)
            for (; at < ends[half]; at++) {
                struct outcome outcome = outcome_of(part, at);
                n_absent[half] += outcome.lacked != 0;
                n_fresh += outcome.set_words != 0;
            }
        bool refused = !run_judge(&run, group, n_absent[0], n_absent[1]);
        uint8_t *guess = &batch.guesses[group - batch.first_group];
        /* A group that lacks nothing sets nothing, whatever was guessed. */
        bool changed = (refused != (*guess & GUESS_REFUSED)) & (n_absent[0] + n_absent[1] > 0);
        *guess = (uint8_t)(refused * GUESS_REFUSED + changed * GUESS_CHANGED);
        is_unsettled |= changed;
    }
    part->n_fresh = n_fresh;
    part->is_unsettled = is_unsettled;
}

static void log_part(unsigned index)
{
    const struct part *part = &batch.parts[index];
    char *to = part->effects, *end = to + part->n_fresh * sizeof(uint64_t);
    for (size_t i = 0; to < end; i++) {
        store_u64(to, part->groups.keys[i]);
        to += outcome_of(part, i).set_words ? sizeof(uint64_t) : 0;
    }
}

static void plan_batch(const struct filter *filter, const struct group_run *run, unsigned n_threads)
{
    batch.filter = filter;
    batch.layer = &state_open_layer(filter)->layer;
    batch.first_group = run->add.n_applied;
    batch.n_parts = (unsigned)min_u64(2 * (uint64_t)n_threads, CREW_MAX_TASKS);
    unsigned n_stages = batch.layer->shape.n_stages;
    batch.stage_stripes = (unsigned)max_u64(batch.n_parts / n_stages, 1);
    batch.n_stripes = batch.stage_stripes * n_stages;
    struct group_run rest = *run;
    for (size_t i = 0, weight = run_weight(run, run->add.n_groups); i < batch.n_parts; i++) {
        size_t at = run_weight(run, rest.add.n_applied);
        struct part *part = &batch.parts[i];
        part->places = batch.places + at * n_stages;
        part->groups = (struct group_keys){rest, batch.keys + at, .ends = batch.ends + 2 * at};
        part->groups.run.first_bit = rest.add.n_applied;
        part->groups.run.add.added = batch.added + at / 8 + i * LINE_BYTES;
        run_advance(&rest, run_end_within(run, weight * (i + 1) / batch.n_parts));
        part->groups.run.add.n_groups = rest.add.n_applied;
    }
}

/* Says whether the guess stands, with room for its effects. A chain of groups, each of which turns
 * on the one before, needs a round for each link, and is better left to one thread. */
static bool settle(struct change *change, unsigned max_rounds)
{
    for (unsigned round = 0;; round++) {
        crew_run(batch.n_stripes, round == 0 ? try_stripe : retry_stripe);
        crew_run(batch.n_parts, judge_part);
        bool is_unsettled = false;
        size_t n_fresh = 0;
        for (unsigned i = 0; i < batch.n_parts; i++) {
            is_unsettled |= batch.parts[i].is_unsettled;
            n_fresh += batch.parts[i].n_fresh;
        }
        if (!is_unsettled || round == max_rounds)
            return !is_unsettled && reserve_keys(change, n_fresh);
    }
}

static void add_together(struct change *change, struct group_run *run, unsigned n_threads)
{
    plan_batch(change->filter, run, n_threads);
    crew_run(batch.n_parts, count_part);
    lay_out_stripes();
    crew_run(batch.n_parts, sort_part);
    if (!settle(change, n_threads)) {
        memset(batch.guesses, GUESS_REFUSED | GUESS_CHANGED, run->add.n_groups - batch.first_group);
        crew_run(batch.n_stripes, retry_stripe); /* which takes everything back */
        add_alone(change, run, (struct group_keys){.keys = batch.keys, .ends = batch.ends},
                  MAX_PROBES);
        return;
    }
    for (struct part *part = batch.parts; part < batch.parts + batch.n_parts; part++) {
        const struct group_add *add = &part->groups.run.add;
        bitmap_copy(run->add.added, add->n_applied, add->added, 0, add->n_groups - add->n_applied);
        part->effects = note_added(change, part->n_fresh);
    }
    if (change->effects)
        crew_run(batch.n_parts, log_part);
    run_advance(run, run->add.n_groups);
}

/* ---- Choosing ---- */

/* The start of the run, within `max_weight` and the layer's room. */
static struct group_run plan_step(const struct filter *filter, struct group_run run,
                                  size_t max_weight)
{
    size_t weight = run_weight(&run, run.add.n_groups);
    if (weight > max_weight && weight < max_weight + max_weight / 2)
        max_weight -= max_weight / 4; /* or the next would be too small to share */
    run.add.n_groups = run_end_within(&run, min_u64(max_weight, growth_room(filter)));
    return run;
}

void bloom_add_groups(struct change *change, struct group_run *run)
{
    const struct filter *filter = change->filter;
    const struct layer *layer = &state_open_layer(filter)->layer;
    if (filter->spec->window_ms != 0)
        return;
    size_t n_threads = run->add.n_threads, n_stages = layer->shape.n_stages;
    struct group_run step =
        plan_step(filter, *run, min_u64(n_threads * MAX_SHARE, MAX_PROBES) / n_stages);
    n_threads = min_u64(n_threads, run_weight(&step, step.add.n_groups) * n_stages / MIN_SHARE);
    /* A wrong guess would cost a managed page its card copy, with no effect to say so. */
    if (n_threads >= MIN_THREADS && layer->size_bytes > CACHED_TABLE_BYTES &&
        layer->allocator == &host_table_allocator && crew_hire((unsigned)n_threads)) {
        add_together(change, &step, (unsigned)n_threads);
        crew_dismiss();
    } else {
        uint64_t keys[ALONE_PASS];
        uint32_t ends[2 * ALONE_PASS];
        step = plan_step(filter, *run, ALONE_STEP);
        add_alone(change, &step, (struct group_keys){.keys = keys, .ends = ends}, ALONE_PASS);
    }
    run_advance(run, step.add.n_applied);
}
