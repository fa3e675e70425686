/* pulse.c: one pulse for each sync of the log, and ten a second at least. */
#include "replication/pulse.h"

enum { TIMEOUT_MS = 5000 };

#define EAGER_NS (10 * MS_NS) /* between pulses, while it hopes for a lease */

/* With the mutex held. The promise is noted here before the next pulse makes it. */
static void take_grant(struct replication *self, const struct grant *grant, uint64_t sent_ns)
{
    self->heard_ns = lease_clock_ns();
    self->primary_position = grant->position;
    self->is_linked = true;
    store_keep_log(self->store, grant->keep_position, engine_max_kept_log_bytes(self->engine));
    if (self->options.is_async)
        return;
    self->gave_until_ns = max_u64(self->gave_until_ns, self->heard_ns + LEASE_DEBT_NS);
    self->is_told_behind = grant->lease_ns == 0;
    uint64_t until_ns = sent_ns + min_u64(grant->lease_ns, LEASE_NS);
    if (grant->lease_ns > 0 && node_is_whole(self) && until_ns > self->standing.until_ns)
        standing_extend(&self->standing, until_ns);
}

static void *run(void *context)
{
    struct pulser *pulser = context;
    struct replication *self = pulser->link.self;
    struct pulse pulse = {self->node, .token = pulser->link.token};
    enum status status = STATUS_OK;
    while (status == STATUS_OK && !pulser->is_stopping) {
        struct grant grant = {0};
        pthread_mutex_lock(&self->mutex);
        pulse.is_copying = self->is_copying;
        pthread_mutex_unlock(&self->mutex);
        uint64_t logged = store_logged(self->store), sent_ns = lease_clock_ns();
        pulse.position = pulse.is_copying ? 0 : logged;
        status = link_call(&pulser->link, "FD.ACK", MESSAGE_BYTES(pulse), &grant, sizeof grant);

        pthread_mutex_lock(&self->mutex);
        if (status == STATUS_OK && self->turn != pulser->link.turn)
            status = fail_turn_over();
        if (status == STATUS_OK) {
            take_grant(self, &grant, sent_ns);
        } else if (!pulser->is_stopping) {
            failure_note(&pulser->failure, status);
            node_break_links(self);
        }
        pthread_mutex_unlock(&self->mutex);
        pulse.promise_ns = grant.stamp_ns;
        bool is_eager = grant.lease_ns == 0 && !self->options.is_async;
        if (status == STATUS_OK)
            store_await_log(self->store, logged,
                            clock_monotonic_ns() + (is_eager ? EAGER_NS : PULSE_NS));
    }
    return NULL;
}

enum status pulser_start(struct pulser *pulser, const struct link *beside)
{
    *pulser = (struct pulser){.link = link_beside(beside)};
    enum status status = link_open(&pulser->link, TIMEOUT_MS);
    if (status == STATUS_OK)
        status = thread_start(&pulser->thread, "pulse", run, pulser);
    if (status != STATUS_OK)
        link_close(&pulser->link);
    return status;
}

enum status pulser_stop(struct pulser *pulser)
{
    struct replication *self = pulser->link.self;
    pthread_mutex_lock(&self->mutex);
    pulser->is_stopping = true;
    node_break_links(self);
    pthread_mutex_unlock(&self->mutex);
    pthread_join(pulser->thread, NULL);
    link_close(&pulser->link);
    return failure_report(&pulser->failure);
}
