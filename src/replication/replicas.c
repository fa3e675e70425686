/* replicas.c: a primary's replicas: which of them writes wait for, and the leases both ways. */
#include "base/log.h"
#include "replication/node.h"

#define JOINING_LAG_NS (500 * MS_NS)
#define MAX_LAG_NS (1000 * MS_NS)
#define MAX_NEEDED_LAG_NS (30000 * MS_NS) /* of one without which no write is taken at all */
#define BLANK_WAIT_NS (15000 * MS_NS) /* Sentinel demotes a primary that returns in about 11 s */
#define LISTED_NS (10000 * MS_NS)

#define EACH_REPLICA(each, self)                                                                   \
    for (__typeof__ (&(self)->replicas[0])(each) = (self)->replicas;                               \
         (each) < (self)->replicas + REPLICATION_MAX_REPLICAS; (each)++)                           \
        if ((each)->node != 0)

static bool is_in_step(const struct replica *replica)
{
    return replica->is_awaited && replica->position >= replica->joined_at;
}

static uint64_t since(uint64_t then_ns, uint64_t now_ns)
{
    return now_ns - min_u64(then_ns, now_ns);
}

/* ---- The standing ---- */

/* Until when --min-replicas of them have promised to serve no other primary. */
static uint64_t backed_until_ns(const struct replication *self)
{
    uint64_t until_ns = self->options.min_replicas == 0 ? FOR_GOOD : 0;
    EACH_REPLICA (each, self) {
        uint64_t n_as_long = 0;
        EACH_REPLICA (other, self)
            n_as_long += other->promised_until_ns >= each->promised_until_ns;
        if (n_as_long >= self->options.min_replicas)
            until_ns = max_u64(until_ns, each->promised_until_ns);
    }
    return until_ns;
}

static void drop_if_due(struct replication *self, struct replica *replica, uint64_t now_ns)
{
    uint64_t n_others = 0;
    EACH_REPLICA (other, self)
        n_others += other != replica && is_in_step(other) && !other->is_late;
    uint64_t max_lag_ns = n_others >= self->options.min_replicas ? MAX_LAG_NS : MAX_NEEDED_LAG_NS;
    bool is_silent = since(replica->heard_ns, now_ns) >= LEASE_NS;
    replica->is_late =
        is_silent || replica->is_copying ||
        (replica->position < replica->goal && since(replica->goal_ns, now_ns) >= max_lag_ns);
    if (!replica->is_late || now_ns < replica->leased_until_ns)
        return;
    replica->is_awaited = false;
    self->n_dropped++;
    log_warning("the replica at %s port %u is %s, so writes no longer wait for it",
                replica->address.host, replica->address.port, is_silent ? "silent" : "behind");
}

/* From where any replica may still resume. */
static uint64_t keep_position(const struct replication *self)
{
    uint64_t end = store_logged(self->store), position = end;
    EACH_REPLICA (each, self)
        if (!each->is_replaced && each->position + engine_max_kept_log_bytes(self->engine) >= end)
            position = min_u64(position, each->position);
    return position;
}

/* Once its backing has lapsed another may have been primary, so it must be vouched for anew. */
static bool close_if_lapsed(struct replication *self)
{
    uint64_t until_ns = max_u64(self->standing.until_ns, self->opened_ns + LEASE_NS);
    if (!self->is_open || self->options.min_replicas == 0 || lease_clock_ns() < until_ns)
        return false;
    log_warning("too few replicas are heard, so lookups and writes are refused");
    node_begin_turn(self);
    return true;
}

static bool review(struct replication *self)
{
    struct standing *standing = &self->standing;
    uint64_t now_ns = lease_clock_ns(), n_in_step = 0, unconfirmed = FOR_GOOD;
    bool has_any = false;
    EACH_REPLICA (each, self) {
        has_any = true;
        if (each->is_awaited)
            drop_if_due(self, each, now_ns);
        if (each->is_awaited)
            unconfirmed = min_u64(unconfirmed, each->position + 1);
        n_in_step += is_in_step(each);
    }
    if (has_any)
        store_keep_log(self->store, keep_position(self), engine_max_kept_log_bytes(self->engine));
    standing_extend(standing, backed_until_ns(self));

    bool takes_writes = n_in_step >= self->options.min_replicas;
    if (now_ns < self->quiet_until_ns)
        unconfirmed = 0;
    else if (!takes_writes)
        unconfirmed = min_u64(unconfirmed, standing->unconfirmed);
    bool has_news = atomic_exchange(&standing->unconfirmed, unconfirmed) != unconfirmed;
    return atomic_exchange(&standing->takes_writes, takes_writes) != takes_writes || has_news;
}

bool replicas_review(struct replication *self)
{
    return close_if_lapsed(self) || (self->is_open && review(self));
}

static bool has_just_greeted(const struct replica *replica)
{
    return !replica->is_replaced && since(replica->heard_ns, lease_clock_ns()) < JOINING_LAG_NS;
}

/* One with no data vouches for nothing, so the others and Sentinel are first given time. */
static uint64_t offer_of(const struct replication *self, const struct replica *replica)
{
    bool takes_blank =
        self->role.history.lineage == 0 || since(self->turn_ns, lease_clock_ns()) >= BLANK_WAIT_NS;
    return has_just_greeted(replica) && !replica->is_async && (takes_blank || !replica->is_blank)
               ? replica->offer
               : 0;
}

/* With --min-replicas the epoch is a replica's offer. However stale that is, the term then ranks
 * below all that the replica has had a part in since. */
bool replicas_allow_term(const struct replication *self, uint64_t *epoch)
{
    const struct history *history = &self->role.history;
    bool is_asked = false;
    *epoch = 0;
    EACH_REPLICA (each, self) {
        uint64_t offer = offer_of(self, each), n_as_late = 0;
        EACH_REPLICA (other, self)
            n_as_late += offer_of(self, other) >= offer;
        if (n_as_late >= self->options.min_replicas)
            *epoch = max_u64(*epoch, offer);
        is_asked |= has_just_greeted(each);
    }
    if (self->options.min_replicas > 0)
        return !self->is_open && *epoch > history->last_epoch &&
               lease_clock_ns() >= self->quiet_until_ns;
    *epoch = self->is_promoted || history->lineage == 0
                 ? history_epoch_after(history->last_epoch)
                 : history_epoch_at(history, store_logged(self->store));
    return self->is_open ? history->n_terms == 0 && is_asked : self->doubter.port == 0;
}

/* ---- Greetings ---- */

static struct replica *find(struct replication *self, uint64_t node)
{
    EACH_REPLICA (each, self)
        if (each->node == node)
            return each;
    return NULL;
}

static struct replica *free_place(struct replication *self, uint64_t now_ns)
{
    struct replica *oldest = NULL;
    for (struct replica *each = self->replicas; each < self->replicas + COUNT_OF(self->replicas);
         each++)
        if (!each->is_awaited && (!oldest || each->heard_ns < oldest->heard_ns))
            oldest = each;
    return oldest && (oldest->node == 0 || since(oldest->heard_ns, now_ns) >= LEASE_NS) ? oldest
                                                                                        : NULL;
}

static enum status enlist(struct replication *self, const struct introduction *greeting,
                          const struct address *address, bool copies)
{
    uint64_t now_ns = lease_clock_ns(), end = store_logged(self->store);
    struct replica *replica = find(self, greeting->node);
    if (!replica) {
        if (!(replica = free_place(self, now_ns)))
            return fail_with(STATUS_FULL, "a primary takes at most %d replicas",
                             REPLICATION_MAX_REPLICAS);
        *replica = (struct replica){greeting->node, *address, .is_async = greeting->is_async};
    }
    /* A node that restarted must not count twice. */
    EACH_REPLICA (each, self) {
        if (each != replica && address_equal(&each->address, address)) {
            each->is_replaced = true;
            each->promised_until_ns = 0;
        }
    }
    replica->is_replaced = false;
    replica->is_copying = copies;
    replica->offer = greeting->offer;
    replica->is_blank = greeting->holding.history.n_terms == 0;
    replica->heard_ns = now_ns;
    if (replica->is_awaited)
        return STATUS_OK;
    replica->position = copies ? end : greeting->holding.position;
    replica->goal = end;
    replica->goal_ns = now_ns;
    return STATUS_OK;
}

/* Without --min-replicas it gives up nothing, since it may have acknowledged any of it. */
static bool may_take_from(const struct replication *self, const struct holding *own,
                          const struct holding *other)
{
    enum verdict verdict = history_judge(own, other, 0);
    return !self->is_open && other->history.n_terms > 0 && verdict_follows(verdict) &&
           (self->options.min_replicas > 0 || verdict == VERDICT_RESUME || own->n_filters == 0);
}

/* A replica that has followed this address since its last REPLICAOF, and now cannot, shows that
 * this node has lost writes. True if that has just ended its term. */
static bool note_doubt(struct replication *self, const struct introduction *greeting,
                       const struct address *address, enum verdict verdict)
{
    bool doubts = self->options.min_replicas == 0 && !verdict_follows(verdict) &&
                  !greeting->may_lose && greeting->holding.history.n_terms > 0;
    if (!doubts && address_equal(address, &self->doubter))
        self->doubter.port = 0;
    if (!doubts || self->doubter.port != 0)
        return false;
    log_warning("the replica at %s port %u has writes that are missing here, so lookups and "
                "writes are refused",
                address->host, address->port);
    self->gave_until_ns = lease_clock_ns() + LEASE_DEBT_NS; /* the run that had them gave leases */
    node_begin_turn(self);
    self->doubter = *address;
    return true;
}

static enum status judge(struct replication *self, const struct introduction *greeting,
                         const struct address *address, struct holding *own)
{
    if (node_is_replica(self))
        return fail_with(STATUS_READ_ONLY, "this server is a replica itself");
    if (self->has_source || engine_is_torn(self->engine))
        return fail_with(STATUS_BUSY, "the primary is catching up");
    *own = node_holding(self);
    const struct holding *other = &greeting->holding;
    enum verdict verdict = history_judge(other, own, greeting->may_lose);
    if (note_doubt(self, greeting, address, verdict))
        return fail_turn_over();
    if (verdict_follows(verdict)) {
        enum status status =
            enlist(self, greeting, address, verdict == VERDICT_COPY || greeting->wants_copy);
        own->token = self->is_open ? own->token : 0;
        if (status != STATUS_OK ||
            (self->is_open ? own->history.n_terms > 0 : self->options.min_replicas > 0))
            return status;
    } else if (!may_take_from(self, own, other) ||
               (self->options.min_replicas == 0 && greeting->may_lose)) {
        return STATUS_OK; /* the replica comes to the same verdict, and says why */
    } else {
        self->has_source = true;
        self->source = *other;
        self->source_address = *address;
    }
    return fail_with(STATUS_BUSY, "the primary has not begun");
}

enum status replicas_greet(struct replication *self, struct bytes bytes, const char *peer_host,
                           struct holding *out)
{
    struct introduction greeting;
    struct address address;
    if (!self->store)
        return fail_with(STATUS_UNSUPPORTED, "this server has no data directory to replicate");
    if (message_read(bytes, &greeting, sizeof greeting) != STATUS_OK)
        return STATUS_DAMAGED;
    const char *host = greeting.host[0] ? greeting.host : peer_host;
    if (greeting.version != PROTOCOL_VERSION || greeting.node == 0 || greeting.offer > INT64_MAX ||
        !history_is_valid(&greeting.holding.history) ||
        !address_set(&address, host, strnlen(host, sizeof greeting.host), greeting.port))
        return fail_bad_message();
    pthread_mutex_lock(&self->mutex);
    uint64_t turn = self->turn;
    close_if_lapsed(self);
    enum status status = judge(self, &greeting, &address, out);
    bool has_news = self->turn != turn;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->mutex);
    if (has_news)
        store_notify(self->store);
    return status;
}

/* ---- Pulses ---- */

/* Writes are made to wait for it first, so that none is acknowledged past `joined_at` without it.
 */
static void join(struct replication *self, struct replica *replica)
{
    replica->is_awaited = true;
    replica->joined_at = FOR_GOOD;
    review(self);
    replica->joined_at = store_logged(self->store);
    log_info("the replica at %s port %u has caught up", replica->address.host,
             replica->address.port);
}

static void note_pulse(struct replication *self, struct replica *replica, const struct pulse *pulse,
                       uint64_t now_ns)
{
    replica->heard_ns = now_ns;
    replica->is_copying = pulse->is_copying;
    if (!replica->is_async && !replica->is_replaced && pulse->promise_ns != 0)
        replica->promised_until_ns = pulse->promise_ns + LEASE_NS;
    if (replica->is_copying)
        return;
    replica->position = pulse->position;
    if (replica->position < replica->goal)
        return;
    bool is_close = since(replica->goal_ns, now_ns) < JOINING_LAG_NS;
    replica->goal = store_logged(self->store);
    replica->goal_ns = now_ns;
    if (is_close && !replica->is_awaited && !replica->is_async)
        join(self, replica);
}

/* A lease never outlasts the primary's own. */
static uint64_t lease_to(struct replication *self, struct replica *replica, uint64_t now_ns)
{
    if (!is_in_step(replica) || replica->is_late)
        return 0;
    uint64_t lease_ns = min_u64(LEASE_NS, since(now_ns, self->standing.until_ns));
    replica->leased_until_ns = now_ns + LEASE_DEBT_NS;
    self->gave_until_ns = max_u64(self->gave_until_ns, replica->leased_until_ns);
    return lease_ns;
}

enum status replicas_hear(struct replication *self, struct bytes bytes, struct grant *out)
{
    struct pulse pulse;
    if (message_read(bytes, &pulse, sizeof pulse) != STATUS_OK)
        return STATUS_DAMAGED;
    pthread_mutex_lock(&self->mutex);
    bool has_news = close_if_lapsed(self);
    uint64_t now_ns = lease_clock_ns();
    struct replica *replica = find(self, pulse.node);
    enum status status = STATUS_OK;
    if (!replica || !self->is_open || pulse.token != self->token) {
        status = fail_turn_over();
    } else if (pulse.promise_ns > now_ns || pulse.position > store_logged(self->store)) {
        status = fail_bad_message();
    } else {
        note_pulse(self, replica, &pulse, now_ns);
        has_news = review(self);
        *out = (struct grant){now_ns, lease_to(self, replica, now_ns), store_logged(self->store),
                              keep_position(self)};
    }
    pthread_mutex_unlock(&self->mutex);
    if (has_news)
        store_notify(self->store);
    return status;
}

/* ---- Reading ---- */

/* Asked afterwards too, since what was read may by then have been another log. */
static enum status check_token(const struct replication *self, uint64_t token, enum status status)
{
    return self->store && token == self->token ? status : fail_turn_over();
}

enum status replicas_read_log(struct replication *self, uint64_t token, uint64_t position,
                              struct buffer *out, bool *is_cut)
{
    if (check_token(self, token, STATUS_OK) != STATUS_OK)
        return STATUS_BUSY;
    store_await_log(self->store, position, clock_monotonic_ns() + 2 * PULSE_NS);
    return check_token(self, token, store_read_log(self->store, position, out, is_cut));
}

enum status replicas_read_piece(struct replication *self, uint64_t token, uint64_t file_number,
                                uint64_t offset, struct buffer *out)
{
    if (check_token(self, token, STATUS_OK) != STATUS_OK)
        return STATUS_BUSY;
    return check_token(self, token, store_read_piece(self->store, file_number, offset, out));
}

size_t replicas_count_at(struct replication *self, uint64_t position)
{
    size_t n_replicas = 0;
    pthread_mutex_lock(&self->mutex);
    EACH_REPLICA (each, self)
        n_replicas += self->is_open && !each->is_replaced && !each->is_copying &&
                      each->position >= position &&
                      since(each->heard_ns, lease_clock_ns()) < LEASE_NS;
    pthread_mutex_unlock(&self->mutex);
    return n_replicas;
}

void replicas_report(const struct replication *self, struct replication_report *out)
{
    uint64_t now_ns = lease_clock_ns();
    EACH_REPLICA (each, self) {
        uint64_t silent_ns = since(each->heard_ns, now_ns);
        if (each->is_replaced || silent_ns >= LISTED_NS)
            continue;
        out->n_in_step += is_in_step(each);
        out->replicas[out->n_replicas++] =
            (struct replica_report){each->address, each->is_copying, is_in_step(each),
                                    each->is_copying ? 0 : each->position, silent_ns / MS_NS};
    }
}
