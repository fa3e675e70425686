/* scratch.c: a table is a shared mapping, whose pages the kernel can write out. */
#include "store/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "store/disk.h"

/* The room is taken first, since a full disk would otherwise be a SIGBUS. */
static enum status map_table(void *path, uint64_t size_bytes, void **out)
{
    struct draft draft;
    enum status status = draft_open(&draft, path, MODE_PRIVATE);
    int fd = draft.file.fd;
    if (status == STATUS_OK &&
        ((errno = posix_fallocate(fd, 0, (off_t)size_bytes)) != 0 ||
         (*out = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED))
        status = fail_errno("cannot make room for a table beside %s", (const char *)path);
    draft_close(&draft);
    return status;
}

static void unmap_table(void *path, void *table, uint64_t size_bytes)
{
    (void)path;
    munmap(table, size_bytes);
}

struct table_allocator scratch_tables(const char *path)
{
    return (struct table_allocator){map_table, unmap_table, (void *)path};
}
