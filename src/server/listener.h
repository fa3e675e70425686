/* listener.h: a listening socket, and the thread that deals its clients out to the loops. */
#pragma once

#include <sys/stat.h>

#include "server/loop.h"

struct listener {
    int fd; /* -1 if there is none */
    uint16_t port;
    const char *path; /* of a Unix socket, once it is made */
    struct stat file;

    const struct loop_setup *setup;
    struct loop *const *loops; /* NULL unless the thread runs */
    pthread_t thread;
    atomic_bool wants_stop;
    _Atomic uint64_t n_accepted, n_refused;
};

/* Refuses an address beyond loopback unless `may_be_public`. Close the listener even on failure. */
enum status listener_bind(struct listener *listener, const char *address, uint16_t port,
                          bool may_be_public);
/* Replaces only a socket that no process has. `path` is borrowed until listener_close(). */
enum status listener_bind_path(struct listener *listener, const char *path, mode_t mode);
/* Does nothing if it was never bound. */
enum status listener_start(struct listener *listener, const struct loop_setup *setup,
                           struct loop *const *loops);
void listener_close(struct listener *listener);
