/* streams.c: the stand-in's streams, a thread each, and the events that order them. */
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <utlist.h>

#include "runtime.h"

enum { POLL_NS = 100000 };

struct work {
    struct work *prev, *next;
    uint64_t serial;       /* rises over all streams */
    uint64_t after_serial; /* of work that must end first, or 0 */
    void (*run)(void *arguments);
    max_align_t arguments[];
};

struct stream {
    struct stream *next;
    pthread_t thread;
    pthread_cond_t runnable;
    struct work *queue; /* the first may be running */
    bool closing, capturing;
};

struct event {
    uint64_t serial;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_ended = PTHREAD_COND_INITIALIZER;
static struct stream *streams;
static uint64_t n_serials;
static uint64_t last_unstalled = UINT64_MAX; /* a serial */

/* Whether any work with a serial in the range has yet to end. */
static bool is_pending(uint64_t first_serial, uint64_t last_serial)
{
    for (const struct stream *stream = streams; stream; stream = stream->next)
        for (const struct work *work = stream->queue; work; work = work->next)
            if (work->serial >= first_serial && work->serial <= last_serial)
                return true;
    return false;
}

static void *run_stream(void *context)
{
    struct stream *stream = context;
    pthread_mutex_lock(&mutex);
    while (stream->queue || !stream->closing) {
        struct work *work = stream->queue;
        if (!work) {
            pthread_cond_wait(&stream->runnable, &mutex);
        } else if (work->serial > last_unstalled ||
                   is_pending(work->after_serial, work->after_serial)) {
            pthread_cond_wait(&work_ended, &mutex);
        } else {
            pthread_mutex_unlock(&mutex);
            if (work->run && !standin.faulted)
                work->run(work->arguments);
            pthread_mutex_lock(&mutex);
            DL_DELETE(stream->queue, work);
            free(work);
            pthread_cond_broadcast(&work_ended);
        }
    }
    pthread_mutex_unlock(&mutex);
    return NULL;
}

static cudaError_t enqueue_after(struct stream *stream, uint64_t after_serial,
                                 void (*run)(void *arguments), const void *arguments, size_t size)
{
    cudaError_t error = standin_call(cudaErrorUnknown);
    if (error != cudaSuccess)
        return error;
    struct work *work = malloc(sizeof *work + size);
    if (!work)
        return cudaErrorUnknown;
    work->after_serial = after_serial;
    work->run = run;
    if (size)
        memcpy(work->arguments, arguments, size);
    pthread_mutex_lock(&mutex);
    work->serial = ++n_serials;
    DL_APPEND(stream->queue, work);
    pthread_cond_signal(&stream->runnable);
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

cudaError_t standin_enqueue(cudaStream_t stream, void (*run)(void *arguments),
                            const void *arguments, size_t size)
{
    return enqueue_after(stream, 0, run, arguments, size);
}

void standin_drain(void)
{
    pthread_mutex_lock(&mutex);
    for (uint64_t last_serial = n_serials; is_pending(1, last_serial);)
        pthread_cond_wait(&work_ended, &mutex);
    pthread_mutex_unlock(&mutex);
}

void standin_stall(bool stall)
{
    pthread_mutex_lock(&mutex);
    last_unstalled = stall ? n_serials : UINT64_MAX;
    pthread_cond_broadcast(&work_ended);
    pthread_mutex_unlock(&mutex);
}

void standin_step(void)
{
    pthread_mutex_lock(&mutex);
    assert(last_unstalled < n_serials);
    last_unstalled++;
    pthread_cond_broadcast(&work_ended);
    pthread_mutex_unlock(&mutex);
}

bool standin_has_stalled_work(void)
{
    pthread_mutex_lock(&mutex);
    bool has_work = last_unstalled < n_serials;
    pthread_mutex_unlock(&mutex);
    return has_work;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags)
{
    assert(flags == cudaStreamNonBlocking);
    cudaError_t error = standin_call(cudaErrorUnknown);
    if (error != cudaSuccess)
        return error;
    struct stream *stream = malloc(sizeof *stream);
    if (!stream)
        return cudaErrorMemoryAllocation;
    *stream = (struct stream){.runnable = PTHREAD_COND_INITIALIZER};
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_stream, stream) != 0) {
        free(stream);
        return cudaErrorMemoryAllocation;
    }
    pthread_mutex_lock(&mutex);
    stream->thread = thread;
    LL_PREPEND(streams, stream);
    pthread_mutex_unlock(&mutex);
    standin.n_held++;
    *out = stream;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    pthread_mutex_lock(&mutex);
    stream->closing = true;
    pthread_cond_signal(&stream->runnable);
    pthread_mutex_unlock(&mutex);
    pthread_join(stream->thread, NULL);
    pthread_mutex_lock(&mutex);
    LL_DELETE(streams, stream);
    pthread_mutex_unlock(&mutex);
    free(stream);
    standin.n_held--;
    return standin_call(cudaErrorUnknown);
}

/* Waits a moment before it says "not ready": a caller that spun would keep a core from the
 * threads that play the card. */
cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    pthread_mutex_lock(&mutex);
    if (stream->queue) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + POLL_NS) / 1000000000;
        until.tv_nsec = (until.tv_nsec + POLL_NS) % 1000000000;
        pthread_cond_timedwait(&work_ended, &mutex, &until);
    }
    bool busy = stream->queue != NULL;
    pthread_mutex_unlock(&mutex);
    return busy ? cudaErrorNotReady : standin_call(cudaErrorUnknown);
}

void standin_capture(cudaStream_t stream, bool capturing)
{
    stream->capturing = capturing;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
{
    *status = stream->capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return standin_call(cudaErrorUnknown);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    pthread_mutex_lock(&mutex);
    while (stream->queue)
        pthread_cond_wait(&work_ended, &mutex);
    pthread_mutex_unlock(&mutex);
    return standin_call(cudaErrorUnknown);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    assert(flags == cudaEventDisableTiming);
    cudaError_t error = standin_call(cudaErrorUnknown);
    if (error != cudaSuccess)
        return error;
    *event = calloc(1, sizeof **event);
    standin.n_held += *event != NULL;
    return *event ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    standin.n_held--;
    return standin_call(cudaErrorUnknown);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    pthread_mutex_lock(&mutex);
    bool busy = is_pending(event->serial, event->serial);
    pthread_mutex_unlock(&mutex);
    return busy ? cudaErrorNotReady : standin_call(cudaErrorUnknown);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    pthread_mutex_lock(&mutex);
    event->serial = stream->queue ? stream->queue->prev->serial : 0;
    pthread_mutex_unlock(&mutex);
    return standin_call(cudaErrorUnknown);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    assert(flags == 0);
    return enqueue_after(stream, event->serial, NULL, NULL, 0);
}
