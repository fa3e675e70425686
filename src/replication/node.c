/* node.c: what both roles do with the node's state. */
#include "replication/node.h"

#include <stdio.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/thread.h"

bool node_is_whole(const struct replication *self)
{
    return self->role.history.n_terms > 0 && !self->is_copying && !engine_is_torn(self->engine);
}

struct holding node_holding(const struct replication *self)
{
    return (struct holding){self->role.history, store_logged(self->store),
                            engine_n_stored(self->engine), self->token, self->options.files};
}

void node_wait(struct replication *self, uint64_t for_ns)
{
    thread_wait_until(&self->changed, &self->mutex,
                      for_ns == FOR_GOOD ? THREAD_FOREVER : clock_monotonic_ns() + for_ns);
}

void node_break_links(struct replication *self)
{
    for (size_t i = 0; i < MAX_LINKS; i++)
        if (self->links[i] >= 0)
            shutdown(self->links[i], SHUT_RDWR);
}

void node_set_copying(struct replication *self, bool is_copying)
{
    self->is_copying = is_copying;
    if (!node_is_whole(self))
        standing_extend(&self->standing, 0);
    else if (node_is_replica(self) && self->options.is_async)
        standing_extend(&self->standing, FOR_GOOD);
}

void node_begin_turn(struct replication *self)
{
    self->turn++;
    self->turn_ns = self->heard_ns = lease_clock_ns();
    self->token = disk_unique_number();
    self->quiet_until_ns = self->gave_until_ns;
    self->is_open = self->has_source = self->is_linked = false;
    self->problem[0] = '\0';
    memset(self->replicas, 0, sizeof self->replicas);
    engine_set_following(self->engine, true);
    self->standing.takes_writes = false;
    self->standing.unconfirmed = 0;
    standing_extend(&self->standing, 0);
    node_set_copying(self, self->is_copying && node_is_replica(self));
    node_break_links(self);
    pthread_cond_broadcast(&self->changed);
}

enum status node_save_history(struct replication *self, uint64_t turn,
                              const struct history *history, bool is_primarys)
{
    pthread_mutex_lock(&self->role_mutex);
    struct stored_role role = self->role;
    role.history = *history;
    role.history.last_epoch = max_u64(history->last_epoch, self->role.history.last_epoch);
    role.may_lose = is_primarys ? 0 : role.may_lose;
    enum status status = self->turn == turn ? STATUS_OK : fail_turn_over();
    if (status == STATUS_OK && memcmp(&role, &self->role, sizeof role) != 0)
        status = stored_role_save(store_path(self->store), &role);
    pthread_mutex_lock(&self->mutex);
    if (status == STATUS_OK)
        self->role = role;
    pthread_mutex_unlock(&self->mutex);
    pthread_mutex_unlock(&self->role_mutex);
    return status;
}

void node_note_problem(struct replication *self, uint64_t turn, const struct address *peer)
{
    char problem[sizeof self->problem];
    snprintf(problem, sizeof problem, "%s", status_message());
    for (char *at = problem; *at; at++)
        *at = (char)(*at >= ' ' && *at <= '~' ? *at : '?');
    pthread_mutex_lock(&self->mutex);
    bool is_new = self->turn == turn && strcmp(problem, self->problem) != 0;
    if (is_new)
        memcpy(self->problem, problem, sizeof problem);
    pthread_mutex_unlock(&self->mutex);
    if (is_new && peer)
        log_warning("cannot follow %s port %u: %s", peer->host, peer->port, problem);
    else if (is_new)
        log_warning("cannot begin as the primary: %s", problem);
}
