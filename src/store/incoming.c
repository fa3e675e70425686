/* incoming.c: the steps of a swap. */
#include "store/incoming.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static struct path folder_path(const struct directory *directory, const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", directory->path, name);
    return path;
}

static enum status rename_folder(const struct directory *directory, const char *from,
                                 const char *to)
{
    if (renameat(directory->fd, from, directory->fd, to) < 0)
        return fail_errno("cannot rename %s", folder_path(directory, from).text);
    return disk_sync_parent(folder_path(directory, to).text);
}

void store_discard_copy(struct store *store)
{
    DIR *folder = opendir(store_incoming_path(store).text);
    if (!folder)
        return;
    for (struct dirent *file; (file = readdir(folder));)
        unlinkat(dirfd(folder), file->d_name, 0);
    closedir(folder);
    unlinkat(store->directory.fd, "incoming", AT_REMOVEDIR);
}

struct path store_incoming_path(const struct store *store)
{
    return folder_path(&store->directory, "incoming");
}

enum status store_accept_copy(struct store *store)
{
    enum status status = directory_check_in_place(&store->directory);
    return status == STATUS_OK ? rename_folder(&store->directory, "incoming", "arrived") : status;
}

static enum status link_files(const struct directory *directory, DIR *folder)
{
    directory_sweep(directory, &(struct files_in_use){.first_segment = UINT64_MAX,
                                                      .first_new_filter = UINT64_MAX});
    for (struct dirent *file; (errno = 0, file = readdir(folder));) {
        if (file->d_name[0] == '.')
            continue;
        unlinkat(directory->fd, file->d_name, 0);
        if (linkat(dirfd(folder), file->d_name, directory->fd, file->d_name, 0) < 0)
            break;
    }
    if (errno != 0)
        return fail_errno("cannot move the new copy into %s", directory->path);
    return disk_sync_parent(folder_path(directory, "arrived").text);
}

enum status incoming_settle(struct store *store)
{
    const struct directory *directory = &store->directory;
    store_discard_copy(store);
    DIR *folder = opendir(folder_path(directory, "arrived").text);
    if (!folder)
        return errno == ENOENT ? STATUS_OK : fail_errno("cannot list %s", directory->path);
    enum status status = link_files(directory, folder);
    closedir(folder);
    if (status == STATUS_OK)
        status = rename_folder(directory, "arrived", "incoming");
    if (status == STATUS_OK)
        store_discard_copy(store);
    return status;
}
