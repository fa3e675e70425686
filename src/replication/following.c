/* following.c: making this node's log the same as another's, by a copy if need be. */
#include <inttypes.h>

#include "base/log.h"
#include "client/client.h"
#include "replication/backup_fetch.h"
#include "replication/pulse.h"
#include "store/incoming.h"

enum { GREETING_TIMEOUT_MS = 2000, LOG_TIMEOUT_MS = 60000 };

#define KEPT_RUN_BYTES (32 * MiB)

static void on_torn(void *context)
{
    struct replication *self = context;
    pthread_mutex_lock(&self->mutex);
    standing_extend(&self->standing, 0);
    self->is_told_behind = true;
    pthread_mutex_unlock(&self->mutex);
}

static enum status reload(struct replication *self)
{
    applier_free(self->applier);
    self->applier = NULL;
    self->token = disk_unique_number();
    return engine_reload(self->engine);
}

enum status following_prepare(struct replication *self)
{
    enum status status = engine_is_torn(self->engine) ? reload(self) : STATUS_OK;
    if (status == STATUS_OK && !self->applier)
        status = applier_new(self->engine, on_torn, self, &self->applier);
    if (status == STATUS_OK && store_logged(self->store) < store_appended(self->store))
        status = store_sync(self->store);
    return status == STATUS_OK ? store_writable(self->store) : status;
}

/* ---- Copies ---- */

/* The copy is of the log that `leader` describes only if the token still holds afterwards. */
static enum status fetch_copy(struct link *link)
{
    struct backup_point point;
    struct buffer unwanted = {0};
    enum status status = backup_fetch(link->client, store_incoming_path(link->self->store).text,
                                      true, NULL, NULL, &point);
    if (status == STATUS_OK)
        status = link_ask_for_log(link, point.position);
    if (status == STATUS_OK)
        status = link_take_log(link, &unwanted, &(bool){false});
    buffer_free(&unwanted);
    return status;
}

/* The history has no terms while the files are swapped, so a crash then leads to another copy. */
static enum status take_copy(struct link *link, const struct holding *leader)
{
    struct replication *self = link->self;
    log_info("taking a copy from %s port %u", link->address.host, link->address.port);
    store_discard_copy(self->store);
    struct history no_terms = {.lineage = leader->history.lineage};
    enum status status = STATUS_OK;
    if (self->lacks_copy && engine_n_stored(self->engine) == 0) /* so that a restart knows it */
        status = node_save_history(self, link->turn, &no_terms, false);
    if (status == STATUS_OK)
        status = fetch_copy(link);
    if (status == STATUS_OK)
        status = node_save_history(self, link->turn, &no_terms, false);
    if (status == STATUS_OK)
        status = engine_accept_copy(self->engine);
    if (status == STATUS_OK)
        status = node_save_history(self, link->turn, &leader->history, true);
    if (status != STATUS_OK) {
        store_discard_copy(self->store);
        self->has_toiled = true;
        return status;
    }
    return following_prepare(self);
}

/* Afterwards the log here is the start of the leader's. */
static enum status attach(struct link *link, const struct holding *leader, bool copies)
{
    struct replication *self = link->self;
    self->token = disk_unique_number();
    enum status status = copies ? take_copy(link, leader)
                                : node_save_history(self, link->turn, &leader->history, true);
    if (status != STATUS_OK)
        return status;
    pthread_mutex_lock(&self->mutex);
    ++*(copies ? &self->n_copies : &self->n_resumes);
    self->lacks_copy = self->wants_copy = false;
    node_set_copying(self, false);
    pthread_mutex_unlock(&self->mutex);
    log_info("following %s port %u from position %" PRIu64, link->address.host, link->address.port,
             store_appended(self->store));
    return STATUS_OK;
}

/* ---- The log ---- */

static void clear_problem(struct replication *self)
{
    pthread_mutex_lock(&self->mutex);
    self->problem[0] = '\0';
    pthread_mutex_unlock(&self->mutex);
}

/* The next run is asked for before this one is applied, and this one is synced meanwhile. */
static enum status pull_log(struct link *link, uint64_t end)
{
    struct replication *self = link->self;
    struct budget memory = {.limit_bytes = self->options.buffers ? KEPT_RUN_BYTES : UINT64_MAX,
                            .overflow = self->options.buffers};
    struct buffer run = {.budget = &memory};
    uint64_t position = store_appended(self->store);
    bool is_cut = false;
    enum status status = link_ask_for_log(link, position);
    while (status == STATUS_OK && position < end) {
        status = link_take_log(link, &run, &is_cut);
        if (status == STATUS_OK)
            status = link_ask_for_log(link, position + run.size);
        if (status != STATUS_OK || is_cut)
            continue;
        if (run.size > 0)
            status =
                applier_apply(self->applier, position, buffer_bytes(&run), link_fetch_filter, link);
        if (status == STATUS_OK)
            clear_problem(self);
        position += run.size;
        if (run.size == 0 || run.capacity > KEPT_RUN_BYTES)
            buffer_free(&run);
        run.size = 0;
    }
    buffer_free(&run);
    self->wants_copy = status == STATUS_LOST;
    return status;
}

/* ---- The two ways in ---- */

/* STATUS_BUSY until the primary has begun. Its next greeting then carries an offer, if one is due.
 */
static enum status greet_once(struct link *link, struct introduction *greeting,
                              struct holding *leader)
{
    enum status status =
        link_call(link, "FD.FOLLOW", MESSAGE_BYTES(*greeting), leader, sizeof *leader);
    if (status == STATUS_OK && !history_is_valid(&leader->history))
        return fail_bad_message();
    if (status != STATUS_OK || leader->token != 0)
        return status;
    struct history *own = &greeting->holding.history;
    if (greeting->offer <= leader->history.last_epoch) {
        own->last_epoch = history_epoch_after(max_u64(own->last_epoch, leader->history.last_epoch));
        greeting->offer = own->last_epoch;
        status = node_save_history(link->self, link->turn, own, false);
    }
    return status == STATUS_OK ? fail_with(STATUS_BUSY, "the primary has not begun") : status;
}

static enum status greet(struct link *link, struct holding *leader, bool *copies)
{
    struct replication *self = link->self;
    struct introduction greeting = {PROTOCOL_VERSION, self->node, self->options.is_async,
                                    self->wants_copy, .port = self->options.own.port};
    memcpy(greeting.host, self->options.own.host, sizeof greeting.host);
    pthread_mutex_lock(&self->mutex);
    greeting.may_lose = self->role.may_lose;
    greeting.holding = node_holding(self);
    pthread_mutex_unlock(&self->mutex);

    enum status status = greet_once(link, &greeting, leader);
    for (unsigned n_tries = 1; status == STATUS_BUSY && n_tries < 100; n_tries++) {
        nanosleep(&(struct timespec){.tv_nsec = 25 * MS_NS}, NULL);
        status = greet_once(link, &greeting, leader);
    }
    if (status != STATUS_OK)
        return status;
    enum verdict verdict = history_judge(&greeting.holding, leader, greeting.may_lose);
    if (verdict == VERDICT_UNRELATED)
        return fail_with(STATUS_EXISTS, "the primary has none of the data here, which is kept");
    if (verdict == VERDICT_LATER)
        return fail_with(STATUS_EXISTS, "the primary lacks writes that are here, which are kept");
    if (!file_names_include(&self->options.files, &leader->files))
        return fail_with(STATUS_INVALID, "the primary has a name from --load that is missing here");
    if (leader->history.n_terms == 0)
        return fail_bad_message();
    link->token = leader->token;
    *copies = verdict == VERDICT_COPY || self->wants_copy;
    pthread_mutex_lock(&self->mutex);
    self->lacks_copy |= *copies && greeting.holding.history.lineage != leader->history.lineage;
    node_set_copying(self, *copies);
    pthread_mutex_unlock(&self->mutex);
    return STATUS_OK;
}

static enum status follow(struct link *link)
{
    struct holding leader;
    struct pulser pulser;
    bool copies;
    enum status status = greet(link, &leader, &copies);
    if (status != STATUS_OK)
        return status;
    link->client->timeout_ns = LOG_TIMEOUT_MS * MS_NS;
    /* A pulse vouches for the history, unless it says that a copy is under way. */
    if (!copies && (status = attach(link, &leader, false)) != STATUS_OK)
        return status;
    if ((status = pulser_start(&pulser, link)) != STATUS_OK)
        return status;
    if (copies)
        status = attach(link, &leader, true);
    if (status == STATUS_OK)
        status = pull_log(link, FOR_GOOD);
    enum status cause = pulser_stop(&pulser);
    return cause != STATUS_OK ? cause : status;
}

enum status following_run(struct replication *self, uint64_t turn, const struct address *primary)
{
    struct link link = {self, turn, .address = *primary};
    enum status status = following_prepare(self);
    pthread_mutex_lock(&self->mutex);
    node_set_copying(self, self->is_copying); /* it may be whole again */
    pthread_mutex_unlock(&self->mutex);
    if (status == STATUS_OK)
        status = link_open(&link, GREETING_TIMEOUT_MS);
    if (status == STATUS_OK)
        status = follow(&link);
    link_close(&link);
    return status;
}

enum status following_catch_up(struct replication *self, uint64_t turn,
                               const struct address *address, const struct holding *holding)
{
    struct link link = {self, turn, *address, .token = holding->token};
    enum status status = following_prepare(self);
    pthread_mutex_lock(&self->mutex);
    struct holding own = node_holding(self);
    pthread_mutex_unlock(&self->mutex);
    enum verdict verdict = history_judge(&own, holding, 0);
    bool copies = verdict == VERDICT_COPY || self->wants_copy;
    if (status != STATUS_OK || !verdict_follows(verdict))
        return status;
    status = link_open(&link, copies ? LOG_TIMEOUT_MS : 2 * GREETING_TIMEOUT_MS);
    if (status == STATUS_OK)
        status = attach(&link, holding, copies);
    if (status == STATUS_OK)
        status = pull_log(&link, holding->position);
    link_close(&link);
    return status;
}
