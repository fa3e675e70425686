/* deadline.h: when an entry expires, kept on both clocks. Any thread may call. */
#pragma once

#include "engine/state.h"

#define EARLY_EXPIRY_MARKER "filterd:expired-early" /* see early_expiry.h */

struct expiry_counts {
    _Atomic uint64_t n_expiring, n_expired;
    _Atomic uint64_t n_hidden;    /* expired, and kept in case the clock is wrong */
    _Atomic int64_t marker_at_ms; /* the date that the marker last had, or 0 */
};

const struct expiry_counts *deadline_counts(const struct engine *engine);
void deadline_count_expired(struct engine *engine);

struct instant deadline_of(const struct entry *entry); /* unix_ms is 0 if it has none */
struct instant deadline_from_date(int64_t at_unix_ms);

/* A step of the system's clock ends no filter early: the time must really have passed. */
bool deadline_has_passed(const struct entry *entry, struct instant now);

/* The system's clock has stepped forward, so a start would end the filter before its time. */
bool deadline_date_is_early(const struct entry *entry, struct instant now);

bool deadline_marker_may_show(const struct engine *engine); /* lock-free */

bool deadline_needs_settling(struct entry *entry, struct instant now); /* takes the read lock */

/* ---- With the entry locked for writing, or unshared ---- */

bool deadline_is_marker(const struct entry *entry);
void deadline_set(struct entry *entry, struct instant at);
void deadline_note_dropped(struct entry *entry);
void deadline_end_hold(struct entry *entry);
void deadline_end_visit(struct entry *entry, struct instant now); /* asks for the next */
