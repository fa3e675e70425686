/* entry.h: a counted reference to a named filter. Any thread may call, and nothing takes its lock.
 *
 * It stays usable if the name is dropped or replaced, but holds its memory: keep none for long. */
#pragma once

#include "engine/access.h"

void entry_retain(struct entry *entry);
void entry_release(struct entry *entry); /* NULL is fine; freeing happens on another thread */

enum filter_kind entry_kind(const struct entry *entry);
struct key_format entry_key_format(const struct entry *entry);
struct gpu_filter *entry_gpu_filter(const struct entry *entry); /* NULL if no card has it */

enum install_flags {
    INSTALL_READ_ONLY = 1, /* takes no writes, and is not stored in the data directory */
    INSTALL_BORROWED = 2,  /* the caller frees the filter, after engine_close() */
    INSTALL_IF_ABSENT = 4, /* STATUS_EXISTS if the name is taken */
};

/* ---- For src/engine ---- */

/* Takes `filter`, as engine_install() does. The entry has no name yet, and one reference. */
enum status entry_new(struct engine *engine, struct filter *filter, unsigned flags,
                      struct entry **out);
void entry_free(struct entry *entry);                  /* blocks */
uint64_t entry_extra_bytes(const struct entry *entry); /* charged until memory_refund() */

/* As keys_check(), from the entry's format. An imported filter refuses digests. */
enum status entry_check_keys(const struct entry *entry, const struct keys *keys,
                             struct key_format *format);

/* Whether touching its tables may take long, even with the lock free. */
bool entry_is_slow(const struct entry *entry, bool writes);

/* Under the write lock, these bring up to date what others read without it. */
void entry_note_key_format(struct entry *entry);
void entry_note_size(struct entry *entry);
