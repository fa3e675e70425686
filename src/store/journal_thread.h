/* journal_thread.h: what the log's thread shares with journal.c, and with no other file. */
#pragma once

#include "base/spin.h"
#include "base/thread.h"
#include "store/backlog.h"
#include "store/journal.h"

#define JOURNAL_DOZE_NS UINT64_C(1000000)

struct journal {
    struct store *store;
    struct room *room;
    enum fsync_policy policy;
    pthread_t thread;
    bool is_running;

    pthread_mutex_t mutex; /* guards the next group, and is never held across disk I/O */
    pthread_cond_t has_work, progressed;
    struct backlog backlog;
    uint64_t sync_wanted, look_due_ns;
    struct segment next_segment; /* the thread takes it if it is open, and marks it closed */
    struct log_start start;      /* of the present segment */
    bool wants_lending, lending, stopping;

    /* The thread's own. */
    struct segment segment;
    uint64_t written, sync_due_ns, writeback_offset;
    bool needs_mending;
    struct spin spin;

    _Atomic uint64_t appended, taken, done, synced;
    atomic_bool dozing, failed;
    atomic_bool stuck;                  /* it has a bundle that the disk has no space for */
    char failure[STATUS_MESSAGE_BYTES]; /* written once, before `failed` */

    pthread_mutex_t watch_mutex;
    void (*notify)(void *context);
    void *notify_context;
};

void *journal_thread_run(void *argument);        /* until it is stopping, or has failed */
void journal_note_spot(struct journal *journal); /* for the thread, or before it starts */
