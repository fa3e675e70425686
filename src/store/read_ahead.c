/* read_ahead.c: the readers take the file's blocks in turn, and hold each until it is passed. */
#include "store/read_ahead.h"

#include <fcntl.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/thread.h"
#include "filter/memory.h"

enum { MAX_READERS = 16 };
#define BLOCK_BYTES MiB

struct read_ahead {
    int fd, direct_fd;
    uint64_t direct_bytes, n_taken; /* the last block taken is the caller's */
    unsigned n_readers;
    void *room;
    struct reader {
        struct read_ahead *ahead;
        pthread_t thread;
        sem_t asked, filled;
        _Atomic uint64_t offset; /* UINT64_MAX ends the thread */
        char *block;
        ssize_t size_bytes;
    } readers[MAX_READERS];
};

static void *run(void *argument)
{
    struct reader *reader = argument;
    const struct read_ahead *ahead = reader->ahead;
    for (uint64_t offset; thread_await(&reader->asked), (offset = reader->offset) != UINT64_MAX;) {
        reader->size_bytes = -1;
        if (offset + BLOCK_BYTES <= ahead->direct_bytes)
            reader->size_bytes = pread(ahead->direct_fd, reader->block, BLOCK_BYTES, (off_t)offset);
        if (reader->size_bytes < 0)
            reader->size_bytes = pread(ahead->fd, reader->block, BLOCK_BYTES, (off_t)offset);
        sem_post(&reader->filled);
    }
    return NULL;
}

static void ask(struct reader *reader, uint64_t offset)
{
    reader->offset = offset;
    sem_post(&reader->asked);
}

struct read_ahead *read_ahead_start(int fd, const char *path, uint64_t size_bytes,
                                    uint64_t direct_bytes)
{
    struct read_ahead *ahead = size_bytes > BLOCK_BYTES ? calloc(1, sizeof *ahead) : NULL;
    if (!ahead)
        return NULL;
    ahead->fd = fd;
    ahead->direct_fd = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC | O_NONBLOCK);
    ahead->direct_bytes = direct_bytes;
    (void)host_table_allocator.alloc(NULL, MAX_READERS * BLOCK_BYTES, &ahead->room);
    for (size_t i = 0; ahead->room && i < min_u64(size_bytes / BLOCK_BYTES, MAX_READERS); i++) {
        struct reader *reader = &ahead->readers[i];
        *reader = (struct reader){ahead, .block = (char *)ahead->room + i * BLOCK_BYTES};
        sem_init(&reader->asked, 0, 0);
        sem_init(&reader->filled, 0, 0);
        if (thread_start(&reader->thread, "read-ahead", run, reader) != STATUS_OK)
            break; /* fewer will do */
        ask(reader, ahead->n_readers++ * BLOCK_BYTES);
    }
    return ahead;
}

void read_ahead_stop(struct read_ahead *ahead)
{
    if (!ahead)
        return;
    for (unsigned i = 0; i < ahead->n_readers; i++) {
        ask(&ahead->readers[i], UINT64_MAX);
        pthread_join(ahead->readers[i].thread, NULL);
    }
    if (ahead->room)
        host_table_allocator.free(NULL, ahead->room, MAX_READERS * BLOCK_BYTES);
    if (ahead->direct_fd >= 0)
        close(ahead->direct_fd);
    free(ahead);
}

size_t read_ahead_copy(struct read_ahead *ahead, uint64_t offset, char *to, size_t size)
{
    size_t done = 0;
    while (ahead && ahead->n_readers > 0 && done < size) {
        uint64_t block = (offset + done) / BLOCK_BYTES, at = (offset + done) % BLOCK_BYTES;
        for (; ahead->n_taken <= block; ahead->n_taken++) {
            if (ahead->n_taken > 0)
                ask(&ahead->readers[(ahead->n_taken - 1) % ahead->n_readers],
                    (ahead->n_taken - 1 + ahead->n_readers) * BLOCK_BYTES);
            thread_await(&ahead->readers[ahead->n_taken % ahead->n_readers].filled);
        }
        const struct reader *reader = &ahead->readers[block % ahead->n_readers];
        if (block + 1 < ahead->n_taken || reader->size_bytes <= (ssize_t)at)
            break;
        size_t n_bytes = min_u64(size - done, (size_t)reader->size_bytes - at);
        memcpy(to + done, reader->block + at, n_bytes);
        done += n_bytes;
    }
    return done;
}
