/* replies.c: reply slots. Answers are written straight into their place in the output. */
#include "server/replies.h"

#include <assert.h>

#include "base/bitmap.h"

struct reply_slot {
    uint64_t start, body, end; /* the reply, and a lookup's answers within it, as offsets */
    uint64_t log_position;
    size_t n_keys, n_unanswered;
    uint64_t groups_start; /* an offset too, which a slot has even without groups */
    uint32_t n_groups, tenure;
    enum lookup_output output;
    enum batched_reply shape;
    enum resp_version version;
    uint16_t n_replies; /* several for a pool */
    bool is_open;       /* the request is still arriving, and may yet prove malformed */
    bool lost;
    uint8_t reliance;
};

static struct reply_slot *slot_at(const struct replies *replies, size_t index)
{
    return (struct reply_slot *)(void *)replies->slots.data + index;
}

static size_t n_stored_slots(const struct replies *replies)
{
    return replies->slots.size / sizeof(struct reply_slot);
}

static struct reply_slot *last_slot(const struct replies *replies)
{
    return (struct reply_slot *)(void *)(replies->slots.data + replies->slots.size) - 1;
}

static uint64_t end_offset(const struct replies *replies)
{
    return replies->out_offset + replies->out.size;
}

static uint64_t groups_end_offset(const struct replies *replies)
{
    return replies->groups_offset + replies->groups.size;
}

void replies_init(struct replies *replies, struct budget *budget, struct replication *replication)
{
    *replies =
        (struct replies){replication, replication_standing(replication), .out.budget = budget,
                         .slots.budget = budget, .groups.budget = budget};
}

void replies_free(struct replies *replies)
{
    replies->first_number += n_stored_slots(replies);
    replies->sent_bytes = replies->n_released = replies->n_held = 0;
    buffer_free(&replies->out);
    buffer_free(&replies->slots);
    buffer_free(&replies->groups);
}

size_t replies_n_slots(const struct replies *replies)
{
    return n_stored_slots(replies) - replies->n_released;
}

void replies_hold(struct replies *replies, size_t start, size_t n_replies, uint64_t log_position,
                  enum reliance reliance)
{
    if (!buffer_extend(&replies->slots, sizeof(struct reply_slot)))
        return;
    *last_slot(replies) = (struct reply_slot){
        .start = replies->out_offset + start,
        .end = end_offset(replies),
        .n_replies = (uint16_t)n_replies,
        .log_position = log_position,
        .tenure = replies->tenure,
        .reliance = (uint8_t)reliance,
        .groups_start = groups_end_offset(replies),
    };
    replies->n_held += n_replies;
}

/* A packed reply's bytes for the first keys of its lookup. */
static size_t packed_bytes(const struct reply_slot *slot, size_t n_keys)
{
    switch (slot->output) {
    case LOOKUP_GROUP_HITS:
        return slot->n_groups * sizeof(uint32_t); /* no more than the offsets that have arrived */
    case LOOKUP_BASE_COUNTS:
        return (size_t)slot->n_groups * GROUP_PAIR_BYTES;
    case LOOKUP_BITS:
        break;
    }
    return bitmap_bytes(n_keys);
}

bool replies_start_lookup(struct replies *replies, enum batched_reply shape,
                          enum resp_version version, const struct lookup *lookup,
                          struct groups groups, uint64_t *number)
{
    uint64_t groups_start = groups_end_offset(replies);
    if (groups.offsets)
        buffer_append(&replies->groups, groups.offsets, (groups.n_groups + 1) * sizeof(uint32_t));
    if (replies->groups.failed || !buffer_reserve(&replies->out, RESP_MAX_HEADER_BYTES) ||
        !buffer_extend(&replies->slots, sizeof(struct reply_slot)))
        return false;
    struct reply_slot *slot = last_slot(replies);
    *slot = (struct reply_slot){
        .start = end_offset(replies),
        .n_replies = (uint16_t)replies_count(shape, lookup->n_keys),
        .is_open = true,
        .tenure = replies->tenure,
        .reliance = RELIES_ON_READING,
        .n_keys = lookup->n_keys,
        .n_unanswered = lookup->n_keys,
        .groups_start = groups_start,
        .n_groups = (uint32_t)groups.n_groups,
        .output = lookup->output,
        .shape = shape,
        .version = version,
    };
    replies->n_held += slot->n_replies;
    struct resp_writer writer = {&replies->out, version};
    if (shape == BATCHED_PACKED)
        resp_bulk_header(&writer, packed_bytes(slot, slot->n_keys));
    else if (shape == BATCHED_BOOLEANS)
        resp_array(&writer, slot->n_keys);
    slot->body = end_offset(replies);
    *number = replies->first_number + n_stored_slots(replies) - 1;
    return true;
}

bool replies_grow_lookup(struct replies *replies, size_t n_keys_so_far)
{
    struct reply_slot *slot = last_slot(replies);
    bool is_packed = slot->shape == BATCHED_PACKED, is_whole = n_keys_so_far == slot->n_keys;
    size_t body_bytes = is_packed
                            ? packed_bytes(slot, n_keys_so_far) + (is_whole ? strlen("\r\n") : 0)
                            : n_keys_so_far * RESP_BOOLEAN_BYTES;
    size_t more_bytes = slot->body + body_bytes - end_offset(replies);
    char *more = buffer_extend(&replies->out, more_bytes);
    if (more && is_packed) {
        memset(more, 0, more_bytes);
        if (is_whole) {
            more[more_bytes - 2] = '\r';
            more[more_bytes - 1] = '\n';
        }
    }
    return more != NULL;
}

void replies_end_lookup(struct replies *replies)
{
    last_slot(replies)->end = end_offset(replies);
    last_slot(replies)->is_open = false;
}

void replies_cancel_lookup(struct replies *replies)
{
    struct reply_slot *slot = last_slot(replies);
    replies->n_held -= slot->n_replies;
    replies->out.size = slot->start - replies->out_offset;
    *slot = (struct reply_slot){
        .start = slot->start, .end = slot->start, .groups_start = slot->groups_start};
}

static struct groups groups_of(const struct replies *replies, const struct reply_slot *slot)
{
    size_t at = slot->groups_start - replies->groups_offset;
    return (struct groups){slot->n_groups, slot->n_groups ? replies->groups.data + at : NULL};
}

void replies_deliver(struct replies *replies, struct ticket ticket, struct answers answers)
{
    if (ticket.request < replies->first_number)
        return;
    struct reply_slot *slot = slot_at(replies, ticket.request - replies->first_number);
    if (slot->shape == BATCHED_NEVER)
        return;
    slot->n_unanswered -= answers.n_keys;
    char *body = replies->out.data + (slot->body - replies->out_offset);
    if (!answers.bitmap)
        slot->lost = true;
    else if (slot->shape == BATCHED_PACKED)
        answers_store(answers, ticket.first_key, slot->output, groups_of(replies, slot), body);
    else
        resp_format_booleans(body + ticket.first_key * RESP_BOOLEAN_BYTES, slot->version,
                             answers.bitmap, answers.first_bit, answers.n_keys);
}

/* Puts an error in the place of each reply of the first slot. Later slots keep their offsets. */
static bool replace_reply(struct replies *replies, const struct reply_slot *slot, const char *code,
                          const char *cause)
{
    assert(slot->n_replies > 0);
    struct buffer error = {0};
    for (size_t i = 0; i < slot->n_replies; i++)
        resp_error(&(struct resp_writer){&error, RESP2}, "%s%s", code, cause);
    struct buffer *out = &replies->out;
    size_t start = slot->start - replies->out_offset, end = slot->end - replies->out_offset;
    out->failed |= error.failed;
    bool fits = !error.failed && buffer_reserve(out, error.size);
    if (fits) {
        memmove(out->data + start + error.size, out->data + end, out->size - end);
        memcpy(out->data + start, error.data, error.size);
        out->size += error.size - (end - start);
        replies->out_offset -= error.size - (end - start);
    }
    buffer_free(&error);
    return fits;
}

static void drop_released(struct replies *replies)
{
    buffer_drop_front(&replies->slots, replies->n_released * sizeof(struct reply_slot));
    replies->first_number += replies->n_released;
    replies->n_released = 0;
    uint64_t kept_from =
        replies->slots.size ? slot_at(replies, 0)->groups_start : groups_end_offset(replies);
    buffer_drop_front(&replies->groups, kept_from - replies->groups_offset);
    replies->groups_offset = kept_from;
}

/* *code and *cause are the error, if it has failed. `tenure` was read after the slot's work. */
static enum durability judge(const struct replies *replies, const struct reply_slot *slot,
                             struct engine *engine, uint32_t tenure, const char **code,
                             const char **cause)
{
    bool writes = slot->reliance == RELIES_ON_WRITING;
    bool counts = slot->reliance == RELIES_ON_NOTHING || (tenure != 0 && tenure == slot->tenure);
    enum durability durability = counts ? DURABILITY_DONE : DURABILITY_FAILED;
    if (counts && slot->log_position)
        durability = engine_durability(engine, slot->log_position);
    if (counts && (slot->lost || durability == DURABILITY_FAILED)) {
        *code = "ERR ";
        *cause = slot->lost ? BATCHER_TABLE_LOST : status_message();
        return DURABILITY_FAILED;
    }
    if (writes && durability == DURABILITY_DONE)
        durability = standing_confirms(replies->standing, slot->log_position);
    /* The positions just compared may be those of another log by now. */
    if (writes && durability == DURABILITY_DONE && replies->standing->tenure != slot->tenure)
        durability = DURABILITY_FAILED;
    if (durability == DURABILITY_FAILED) {
        *code = writes ? "UNCONFIRMED " : "";
        *cause = writes
                     ? "the write was taken, but too few replicas confirmed it, so it may be lost"
                     : replication_refusal(replies->replication, false);
    }
    return durability;
}

bool replies_release(struct replies *replies, struct engine *engine)
{
    enum durability durability = DURABILITY_DONE;
    uint32_t tenure = replies_n_slots(replies) > 0 ? standing_tenure(replies->standing) : 0;
    for (; replies->n_released < n_stored_slots(replies); replies->n_released++) {
        const struct reply_slot *slot = slot_at(replies, replies->n_released);
        const char *code = NULL, *cause = NULL;
        if (slot->n_unanswered > 0 || slot->is_open)
            break;
        durability = judge(replies, slot, engine, tenure, &code, &cause);
        if (durability == DURABILITY_PENDING ||
            (durability == DURABILITY_FAILED && !replace_reply(replies, slot, code, cause)))
            break;
        replies->n_held -= slot->n_replies;
    }
    /* Moving the rest only once half is gone keeps the cost of each slot constant. */
    if (replies->n_released >= replies_n_slots(replies))
        drop_released(replies);
    return durability == DURABILITY_PENDING;
}

struct bytes replies_sendable(const struct replies *replies)
{
    size_t end = replies->out.size;
    if (replies_n_slots(replies) > 0)
        end = slot_at(replies, replies->n_released)->start - replies->out_offset;
    if (end == replies->sent_bytes)
        return (struct bytes){0};
    return (struct bytes){replies->out.data + replies->sent_bytes, end - replies->sent_bytes};
}

void replies_mark_sent(struct replies *replies, size_t size)
{
    replies->sent_bytes += size;
    if (replies->sent_bytes >= replies_unsent_bytes(replies)) {
        buffer_drop_front(&replies->out, replies->sent_bytes);
        replies->out_offset += replies->sent_bytes;
        replies->sent_bytes = 0;
    }
}
