/* stored_role.c: reading the role, and replacing it whole. */
#include "replication/stored_role.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>

#include "store/checksum.h"
#include "store/directory.h"

struct role_file {
    uint64_t checksum;
    struct stored_role role;
};

_Static_assert(sizeof(struct role_file) == 1320, "it is stored, and has no padding");

bool address_set(struct address *address, const char *host, size_t host_bytes, uint64_t port)
{
    if (host_bytes == 0 || host_bytes >= sizeof address->host || port == 0 || port > UINT16_MAX)
        return false;
    for (size_t i = 0; i < host_bytes; i++)
        if (!isalnum((unsigned char)host[i]) && (!host[i] || !strchr(".-_:%", host[i])))
            return false;
    *address = (struct address){.port = (uint16_t)port};
    memcpy(address->host, host, host_bytes);
    return true;
}

bool address_equal(const struct address *a, const struct address *b)
{
    return a->port == b->port && strncmp(a->host, b->host, sizeof a->host) == 0;
}

static struct path role_path(const char *directory)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/replication", directory);
    return path;
}

enum status stored_role_load(const char *directory, struct stored_role *out)
{
    struct disk_file file;
    struct role_file stored;
    enum status status = disk_open(&file, role_path(directory).text, O_RDONLY);
    if (status == STATUS_OK)
        status = disk_read(&file, 0, &stored, sizeof stored);
    disk_close(&file);
    if (status == STATUS_OK && (stored.checksum != checksum(&stored.role, sizeof stored.role, 0) ||
                                !history_is_valid(&stored.role.history)))
        status = STATUS_DAMAGED;
    if (status == STATUS_DAMAGED)
        status_describe("%s is damaged: delete it, and start with --replicaof", file.path);
    if (status == STATUS_OK)
        *out = stored.role;
    return status;
}

enum status stored_role_save(const char *directory, const struct stored_role *role)
{
    struct role_file stored = {checksum(role, sizeof *role, 0), *role};
    struct draft draft;
    enum status status = draft_open(&draft, role_path(directory).text, MODE_PRIVATE);
    if (status == STATUS_OK)
        status = draft_append(&draft, &stored, sizeof stored);
    if (status == STATUS_OK)
        status = draft_publish(&draft);
    draft_close(&draft);
    return status;
}
