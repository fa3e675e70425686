/* prefetch.c: two chunks take turns: one is being read while the other is used. */
#include "input/prefetch.h"

#include <semaphore.h>
#include <stdlib.h>

#include "base/thread.h"

enum { CHUNK_BYTES = 1 * MiB };

struct prefetcher {
    struct stream stream;
    char *chunks;
    pthread_t thread;
    bool has_thread;
    sem_t is_wanted, is_read;

    /* The thread's from `is_wanted` until `is_read`. */
    struct stream *file;
    char *chunk; /* NULL ends the thread */
    size_t size_bytes;
    struct failure failure;
};

static void *read_chunks(void *argument)
{
    struct prefetcher *prefetcher = argument;
    for (thread_await(&prefetcher->is_wanted); prefetcher->chunk;
         thread_await(&prefetcher->is_wanted)) {
        failure_note(&prefetcher->failure,
                     stream_read(prefetcher->file, STREAM_WAIT, prefetcher->chunk, CHUNK_BYTES,
                                 &prefetcher->size_bytes));
        sem_post(&prefetcher->is_read);
    }
    return NULL;
}

static void close_prefetcher(struct stream *stream)
{
    struct prefetcher *prefetcher = (struct prefetcher *)stream;
    if (prefetcher->has_thread) {
        thread_await(&prefetcher->is_read);
        prefetcher->chunk = NULL;
        sem_post(&prefetcher->is_wanted);
        pthread_join(prefetcher->thread, NULL);
    }
    sem_destroy(&prefetcher->is_wanted);
    sem_destroy(&prefetcher->is_read);
    stream_pop(&prefetcher->file);
    free(prefetcher->chunks);
}

static const struct stream_type prefetcher_type = {.close = close_prefetcher};

enum status prefetch_wrap(struct stream **top)
{
    if (!stream_can_seek(*top) || stream_ahead(*top).size < STREAM_AHEAD_BYTES)
        return STATUS_OK;
    struct prefetcher *prefetcher = stream_push(top, &prefetcher_type, sizeof *prefetcher);
    if (!prefetcher)
        return fail_no_memory();
    prefetcher->file = prefetcher->stream.below;
    prefetcher->stream.below = NULL;
    sem_init(&prefetcher->is_wanted, 0, 1);
    sem_init(&prefetcher->is_read, 0, 0);
    if (!(prefetcher->chunk = prefetcher->chunks = malloc(2 * (size_t)CHUNK_BYTES)))
        return fail_no_memory();
    enum status status = thread_start(&prefetcher->thread, "prefetch", read_chunks, prefetcher);
    prefetcher->has_thread = status == STATUS_OK;
    return status;
}

enum status prefetch_look_ahead(struct stream *stream, int wait_ms)
{
    if (stream->type != &prefetcher_type)
        return stream_look_ahead(stream, wait_ms);
    if (stream_ahead(stream).size > 0)
        return fail_with(STATUS_DAMAGED, "the compressed data is damaged");
    struct prefetcher *prefetcher = (struct prefetcher *)stream;
    thread_await(&prefetcher->is_read);
    enum status status = failure_report(&prefetcher->failure);
    stream->ahead = prefetcher->chunk;
    stream->start = 0;
    stream->end = prefetcher->size_bytes;
    stream->stored_bytes = prefetcher->file->stored_bytes;
    stream->is_drained = stream_has_ended(prefetcher->file);
    prefetcher->chunk =
        prefetcher->chunks + (stream->ahead == prefetcher->chunks ? CHUNK_BYTES : 0);
    sem_post(&prefetcher->is_wanted);
    return status;
}
