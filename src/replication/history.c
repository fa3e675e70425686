/* history.c: beginning terms, and comparing logs by them. */
#include "replication/history.h"

#include <xxhash.h>

#include "base/clock.h"
#include "store/disk.h"

void file_names_add(struct file_names *names, struct bytes name)
{
    for (size_t i = 0; i < COUNT_OF(names->words); i++)
        names->words[i] |= UINT64_C(1) << XXH3_64bits_withSeed(name.data, name.size, i) % 64;
}

bool file_names_include(const struct file_names *names, const struct file_names *others)
{
    for (size_t i = 0; i < COUNT_OF(names->words); i++)
        if (others->words[i] & ~names->words[i])
            return false;
    return true;
}

bool history_is_valid(const struct history *history)
{
    if (history->last_epoch > INT64_MAX || history->n_terms > HISTORY_MAX_TERMS ||
        (history->n_terms > 0 && history->lineage == 0))
        return false;
    for (size_t i = 0; i < history->n_terms; i++)
        if (history->terms[i].epoch > history->last_epoch ||
            (i > 0 && history->terms[i].start < history->terms[i - 1].start))
            return false;
    return true;
}

/* A replica has its primary's terms before it has their part of the log. */
static size_t n_begun_by(const struct history *history, uint64_t position)
{
    size_t n_terms = history->n_terms;
    while (n_terms > 0 && history->terms[n_terms - 1].start > position)
        n_terms--;
    return n_terms;
}

uint64_t history_epoch_at(const struct history *history, uint64_t position)
{
    size_t n_terms = n_begun_by(history, position);
    return n_terms > 0 ? history->terms[n_terms - 1].epoch : 0;
}

/* The clock orders two epochs that no one node had a part in. */
uint64_t history_epoch_after(uint64_t epoch)
{
    return min_u64(max_u64(epoch + 1, (uint64_t)clock_unix_ms()), INT64_MAX);
}

void history_begin_term(struct history *history, uint64_t position, uint64_t epoch)
{
    history->last_epoch = max_u64(history->last_epoch, epoch);
    if (history->lineage == 0)
        history->lineage = disk_unique_number() | 1;
    history->n_terms = position > 0 ? n_begun_by(history, position - 1) : 0; /* that wrote */
    if (history->n_terms == HISTORY_MAX_TERMS)
        memmove(history->terms, history->terms + 1, --history->n_terms * sizeof(struct term));
    history->terms[history->n_terms++] = (struct term){disk_unique_number(), position, epoch};
}

/* It is if both have the same term for the follower's last byte. */
static bool is_prefix(const struct holding *follower, const struct holding *leader)
{
    uint64_t end = follower->position;
    if (end == 0 || end > leader->position)
        return end == 0;
    size_t n_own = n_begun_by(&follower->history, end - 1);
    size_t n_other = n_begun_by(&leader->history, end - 1);
    return n_own > 0 && n_other > 0 &&
           follower->history.terms[n_own - 1].id == leader->history.terms[n_other - 1].id;
}

enum verdict history_judge(const struct holding *follower, const struct holding *leader,
                           uint64_t may_lose)
{
    const struct history *own = &follower->history, *other = &leader->history;
    may_lose = leader->n_filters > 0 ? may_lose : 0;
    if (own->lineage == 0 || own->lineage != other->lineage)
        return follower->n_filters == 0 || may_lose & MAY_LOSE_UNRELATED ? VERDICT_COPY
                                                                         : VERDICT_UNRELATED;
    if (own->n_terms == 0)
        return VERDICT_COPY;
    if (is_prefix(follower, leader))
        return VERDICT_RESUME;
    /* A follower from before the oldest term that is kept is behind, even in the same epoch. */
    bool is_long_gone =
        other->n_terms == HISTORY_MAX_TERMS && follower->position <= other->terms[0].start;
    return history_epoch_at(own, follower->position) <
                       history_epoch_at(other, leader->position) + is_long_gone ||
                   may_lose & MAY_LOSE_LATER
               ? VERDICT_COPY
               : VERDICT_LATER;
}
