/* messages.h: what a replica and its primary tell each other. Each is one bulk string.
 *
 *   FD.FOLLOW greeting            the primary's holding, with token 0 if it needs an offer
 *   FD.ACK pulse                  a grant
 *   FD.LOG token position         whether it ends within a commit, and the log from there
 *   FD.FILE token number offset   one piece of a filter file that the log names
 */
#pragma once

#include "base/bytes.h"
#include "base/status.h"
#include "replication/history.h"
#include "replication/report.h"

enum { PROTOCOL_VERSION = 1 };

struct introduction {
    uint64_t version;
    uint64_t node; /* differs for each process */
    uint64_t is_async, wants_copy, may_lose;
    uint64_t offer; /* an epoch that it has stored, for a term that has not begun; or 0 */
    struct holding holding;
    uint64_t port;
    char host[sizeof(struct address){0}.host]; /* empty if it listens on every address */
};

struct pulse {
    uint64_t node, token;
    uint64_t is_copying, position; /* the second is applied and logged */
    uint64_t promise_ns; /* the last grant's stamp: it serves no other primary for a lease after */
};

struct grant {
    uint64_t stamp_ns; /* on the primary's clock */
    uint64_t lease_ns; /* from when the pulse was sent; 0 if the replica is not in step */
    uint64_t position;
    uint64_t keep_position; /* from which a sibling may yet need the log */
};

#define MESSAGE_BYTES(message) ((struct bytes){(const char *)&(message), sizeof(message)})

static inline enum status fail_bad_message(void)
{
    return fail_with(STATUS_DAMAGED, "a replication message is not as this filterd writes it");
}

static inline enum status message_read(struct bytes bytes, void *out, size_t size)
{
    if (bytes.size != size)
        return fail_bad_message();
    memcpy(out, bytes.data, size);
    return STATUS_OK;
}
