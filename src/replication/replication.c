/* replication.c: the role: changing it, and the thread that carries it out. */
#include <stdlib.h>

#include "base/log.h"
#include "base/thread.h"
#include "replication/node.h"

#define REVIEW_NS (25 * MS_NS)
#define MAX_RETRY_NS (60000 * MS_NS)
#define SETTLE_NS (3000 * MS_NS)

enum { PRIORITY_NEVER = 0, PRIORITY_USUAL = 100, PRIORITY_ASYNC = 200 };

/* ---- Turns: with the mutex held ---- */

static void open_term(struct replication *self)
{
    self->is_open = true;
    self->has_source = false;
    self->opened_ns = lease_clock_ns();
    self->problem[0] = '\0';
    engine_set_following(self->engine, false);
    replicas_review(self);
}

static void rest(struct replication *self, uint64_t turn, uint64_t until_ns)
{
    for (uint64_t now_ns; self->turn == turn && (now_ns = lease_clock_ns()) < until_ns;)
        node_wait(self, until_ns - now_ns);
}

/* ---- The thread. These are called with the mutex held, and let it go while they work. ---- */

static enum status begin_term(struct replication *self, uint64_t turn, uint64_t epoch)
{
    struct history history = self->role.history;
    bool was_open = self->is_open;
    bool is_chosen = self->is_promoted || self->options.min_replicas > 0;
    pthread_mutex_unlock(&self->mutex);
    enum status status =
        self->applier || engine_is_torn(self->engine) ? following_prepare(self) : STATUS_OK;
    if (status == STATUS_OK && !was_open)
        status = store_sync(self->store);
    history_begin_term(&history, history.lineage ? store_logged(self->store) : 0, epoch);
    if (status == STATUS_OK)
        status = node_save_history(self, turn, &history, false);
    if (status == STATUS_IO && !is_chosen && !was_open) { /* a full disk stops no start */
        log_warning("%s", status_message());
        status = STATUS_OK;
    }
    pthread_mutex_lock(&self->mutex);
    if (status != STATUS_OK || self->turn != turn)
        return status;
    open_term(self);
    pthread_mutex_unlock(&self->mutex);
    applier_free(self->applier);
    self->applier = NULL;
    engine_resume_upkeep(self->engine);
    pthread_mutex_lock(&self->mutex);
    return STATUS_OK;
}

static enum status catch_up(struct replication *self, uint64_t turn)
{
    struct address address = self->source_address;
    struct holding holding = self->source;
    pthread_mutex_unlock(&self->mutex);
    enum status status = following_catch_up(self, turn, &address, &holding);
    pthread_mutex_lock(&self->mutex);
    if (self->turn == turn) {
        self->has_source = false;
        memset(self->replicas, 0, sizeof self->replicas); /* they were judged by the old log */
    }
    return status;
}

static enum status lead(struct replication *self, uint64_t turn)
{
    uint64_t epoch;
    if (self->has_source)
        return catch_up(self, turn);
    if (replicas_allow_term(self, &epoch))
        return begin_term(self, turn, epoch);
    self->settled_turn = turn;
    pthread_cond_broadcast(&self->changed);
    if (replicas_review(self)) {
        pthread_mutex_unlock(&self->mutex);
        store_notify(self->store);
        pthread_mutex_lock(&self->mutex);
    } else {
        bool is_alone = self->standing.unconfirmed == FOR_GOOD && self->role.history.n_terms == 0;
        node_wait(self, is_alone ? FOR_GOOD : REVIEW_NS);
    }
    return STATUS_OK;
}

static enum status follow(struct replication *self, uint64_t turn)
{
    self->settled_turn = turn;
    pthread_cond_broadcast(&self->changed);
    rest(self, turn, self->quiet_until_ns);
    if (self->turn != turn)
        return STATUS_OK;
    struct address primary = self->role.primary;
    pthread_mutex_unlock(&self->mutex);
    enum status status = following_run(self, turn, &primary);
    pthread_mutex_lock(&self->mutex);
    self->is_linked = false;
    return status;
}

/* Reading the data directory again is dear, and so is a copy that the disk has no room for. */
static void *run(void *context)
{
    struct replication *self = context;
    uint64_t retry_ns = PULSE_NS;
    pthread_mutex_lock(&self->mutex);
    while (!self->is_stopping) {
        uint64_t turn = self->turn;
        struct address peer = node_is_replica(self) ? self->role.primary : self->source_address;
        bool has_peer = node_is_replica(self) || self->has_source;
        enum status status = node_is_replica(self) ? follow(self, turn) : lead(self, turn);
        if (status == STATUS_OK)
            continue;
        bool is_dear = engine_is_torn(self->engine) || self->has_toiled;
        self->has_toiled = false;
        pthread_mutex_unlock(&self->mutex);
        node_note_problem(self, turn, has_peer ? &peer : NULL);
        pthread_mutex_lock(&self->mutex);
        uint64_t now_ns = lease_clock_ns();
        retry_ns = is_dear ? min_u64(2 * retry_ns, MAX_RETRY_NS) : PULSE_NS;
        rest(self, turn, now_ns + retry_ns);
    }
    pthread_mutex_unlock(&self->mutex);
    return NULL;
}

/* ---- Changing the role ---- */

/* With --min-replicas, later writes are acknowledged ones, whoever says otherwise. */
static void point_at(const struct replication *self, struct stored_role *role,
                     const struct address *primary)
{
    role->primary = *primary;
    role->may_lose = MAY_LOSE_UNRELATED | (self->options.min_replicas ? 0 : MAY_LOSE_LATER);
}

static enum status change_role(struct replication *self, const struct address *primary)
{
    struct stored_role role = self->role;
    if (primary)
        point_at(self, &role, primary);
    else
        role = (struct stored_role){.option = role.option, .history = role.history};
    bool changes = !address_equal(&role.primary, &self->role.primary);
    pthread_mutex_lock(&self->mutex);
    bool lacks_copy = self->lacks_copy || engine_is_torn(self->engine);
    if (!changes)
        self->doubter.port = 0;
    pthread_mutex_unlock(&self->mutex);
    if (!changes && !primary)
        return STATUS_OK;
    if (!primary && lacks_copy)
        return fail_with(STATUS_INVALID,
                         "this replica has no whole copy, so it cannot be a primary");
    enum status status = stored_role_save(store_path(self->store), &role);
    if (status != STATUS_OK)
        return status;

    pthread_mutex_lock(&self->mutex);
    self->role = role;
    self->is_promoted = !primary;
    self->doubter.port = 0;
    /* Without --min-replicas nothing tells us that the leases of its siblings have ended. */
    if (!primary && self->options.min_replicas == 0 && !self->options.is_async &&
        role.history.n_terms > 0)
        self->gave_until_ns = lease_clock_ns() + LEASE_DEBT_NS;
    if (changes)
        node_begin_turn(self);
    pthread_mutex_unlock(&self->mutex);
    store_notify(self->store);
    if (!primary)
        log_info("this server is now a primary");
    else if (changes)
        log_info("this server is now a replica of %s port %u", primary->host, primary->port);
    return STATUS_OK;
}

enum status replication_set_primary(struct replication *self, const struct address *primary,
                                    bool awaits)
{
    if (!self->store)
        return primary ? fail_with(STATUS_UNSUPPORTED, "a replica needs --data-dir") : STATUS_OK;
    pthread_mutex_lock(&self->role_mutex);
    enum status status = change_role(self, primary);
    pthread_mutex_unlock(&self->role_mutex);

    uint64_t end_ns = lease_clock_ns() + SETTLE_NS;
    pthread_mutex_lock(&self->mutex);
    while (awaits && !primary && self->settled_turn != self->turn && lease_clock_ns() < end_ns)
        node_wait(self, PULSE_NS);
    pthread_mutex_unlock(&self->mutex);
    return status;
}

/* ---- Starting and stopping ---- */

bool replication_may_follow(const struct replication_options *options, const char *data_dir)
{
    return options->primary.port != 0 || options->min_replicas > 0 ||
           (data_dir && stored_role_load(data_dir, &(struct stored_role){0}) != STATUS_NOT_FOUND);
}

static enum status load_role(struct replication *self)
{
    const struct address *option = &self->options.primary;
    struct stored_role *role = &self->role;
    enum status status = stored_role_load(store_path(self->store), role);
    if (status != STATUS_OK && status != STATUS_NOT_FOUND)
        return status;
    /* What the last run gave was not stored, and a directory that is empty may have been wiped. */
    bool has_role = status == STATUS_OK;
    bool may_have_given = has_role || self->options.min_replicas > 0;
    struct stored_role stored = *role;
    if (option->port != 0 && !address_equal(option, &role->option)) {
        role->option = *option;
        point_at(self, role, option);
    }
    if (store_was_salvaged(self->store))
        role->history.n_terms = 0;
    if (memcmp(&stored, role, sizeof stored) != 0 &&
        (status = stored_role_save(store_path(self->store), role)) != STATUS_OK)
        return status;

    if (!may_have_given && !node_is_replica(self))
        return STATUS_OK;
    self->lacks_copy = node_is_replica(self) && role->history.lineage != 0 &&
                       role->history.n_terms == 0 && engine_n_stored(self->engine) == 0;
    self->gave_until_ns = may_have_given ? lease_clock_ns() + LEASE_DEBT_NS : 0;
    node_begin_turn(self);
    /* A replica that has followed this primary since it was last pointed owes no other anything. */
    if (node_is_replica(self) && (!has_role || role->may_lose == 0))
        self->quiet_until_ns = 0;
    if (node_is_replica(self))
        log_info("this server is a replica of %s port %u", role->primary.host, role->primary.port);
    uint64_t epoch;
    return !node_is_replica(self) && replicas_allow_term(self, &epoch)
               ? begin_term(self, self->turn, epoch)
               : STATUS_OK;
}

enum status replication_start(const struct replication_options *options, struct engine *engine,
                              struct replication **out)
{
    if (!engine_store(engine) && (options->primary.port != 0 || options->min_replicas > 0))
        return fail_with(STATUS_INVALID, "--replicaof and --min-replicas need --data-dir");
    struct replication *self = aligned_alloc(LINE_BYTES, sizeof *self);
    if (!self)
        return fail_no_memory();
    *self = (struct replication){
        .standing = {FOR_GOOD, 1, true, FOR_GOOD},
        .options = *options,
        .engine = engine,
        .store = engine_store(engine),
        .node = disk_unique_number() | 1,
        .token = disk_unique_number(),
        .role_mutex = PTHREAD_MUTEX_INITIALIZER,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .links = {-1, -1, -1},
        .is_open = true,
    };
    pthread_mutex_lock(&self->mutex);
    enum status status = self->store ? load_role(self) : STATUS_OK;
    pthread_mutex_unlock(&self->mutex);
    if (status == STATUS_OK && self->store)
        status = thread_start(&self->thread, "replication", run, self);
    if (status == STATUS_OK)
        *out = self;
    else
        free(self);
    return status;
}

void replication_stop(struct replication *self)
{
    if (self && self->store) {
        pthread_mutex_lock(&self->role_mutex);
        pthread_mutex_lock(&self->mutex);
        self->is_stopping = true;
        self->turn++;
        node_break_links(self);
        pthread_cond_broadcast(&self->changed);
        pthread_mutex_unlock(&self->mutex);
        pthread_mutex_unlock(&self->role_mutex);
        pthread_join(self->thread, NULL);
        applier_free(self->applier);
    }
    free(self);
}

/* ---- Asking ---- */

const struct standing *replication_standing(const struct replication *self)
{
    return &self->standing;
}

const char *replication_refusal(struct replication *self, bool writes)
{
    pthread_mutex_lock(&self->mutex);
    bool is_replica = node_is_replica(self), is_whole = node_is_whole(self);
    bool is_doubted = self->doubter.port != 0;
    pthread_mutex_unlock(&self->mutex);
    if (is_doubted)
        return "MASTERDOWN this primary lacks writes that its replica has: promote the replica";
    if (!is_replica && self->options.min_replicas > 0)
        return "NOREPLICAS too few replicas are in step for this server to be sure that it is the "
               "primary";
    if (is_replica && writes)
        return "READONLY You can't write against a read only replica.";
    if (is_replica && is_whole)
        return "MASTERDOWN this replica is not in step with its primary, so it may lack keys";
    return is_replica ? "LOADING this replica has no whole copy yet"
                      : "LOADING this server is becoming the primary";
}

/* With --min-replicas, a promoted node takes what it lacks from its sibling. */
static unsigned priority(const struct replication *self)
{
    if (!node_is_whole(self) || (self->is_told_behind && self->options.min_replicas == 0))
        return PRIORITY_NEVER;
    return self->options.is_async ? PRIORITY_ASYNC : PRIORITY_USUAL;
}

void replication_report(struct replication *self, struct replication_report *out)
{
    pthread_mutex_lock(&self->mutex);
    *out = (struct replication_report){
        .is_replica = node_is_replica(self),
        .answers_lookups = standing_tenure(&self->standing) != 0,
        .position = self->store ? store_logged(self->store) : 0,
        .min_replicas = self->options.min_replicas,
        .n_copies = self->n_copies,
        .n_resumes = self->n_resumes,
        .n_dropped = self->n_dropped,
    };
    memcpy(out->problem, self->problem, sizeof out->problem);
    replicas_report(self, out);
    if (out->is_replica) {
        uint64_t silent_ns = lease_clock_ns() - self->heard_ns;
        out->primary = self->role.primary;
        out->link = !self->is_linked || silent_ns >= LEASE_NS ? LINK_DOWN
                    : node_is_whole(self)                     ? LINK_UP
                                                              : LINK_COPYING;
        out->priority = priority(self);
        out->silent_ms = silent_ns / MS_NS;
        out->lag_bytes = self->primary_position - min_u64(out->position, self->primary_position);
    }
    pthread_mutex_unlock(&self->mutex);
}
