/* workers.c: one queue, from which a thread takes the oldest job whose lane has room. */
#include "server/workers.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/thread.h"

enum { N_LANES = 1024, MAX_SPARE = 64, N_KEPT_FOR_READS = 16 };

struct workers {
    pthread_mutex_t mutex;
    pthread_cond_t has_job;
    struct job *queue;
    unsigned n_per_lane, n_usual, n_running, n_writing, n_in_lane[2][N_LANES];
    bool stopping;
    unsigned n_threads;
    pthread_t threads[];
};

static unsigned *lane_count(struct workers *workers, const struct job *job)
{
    return &workers->n_in_lane[job->writes][job->lane % N_LANES];
}

static bool may_start(struct workers *workers, const struct job *job)
{
    unsigned n_in_lane = *lane_count(workers, job);
    if (n_in_lane >= workers->n_per_lane ||
        (n_in_lane > 1 && workers->n_running >= workers->n_usual))
        return false;
    return !job->writes || workers->n_writing < workers->n_usual + MAX_SPARE - N_KEPT_FOR_READS;
}

static void *run(void *context);

static enum status add_thread(struct workers *workers)
{
    enum status status =
        thread_start(&workers->threads[workers->n_threads], "filterd-worker", run, workers);
    workers->n_threads += status == STATUS_OK;
    return status;
}

/* If no thread can be had, the job waits for one to finish. */
static void wake_one(struct workers *workers)
{
    if (workers->n_running < workers->n_threads)
        pthread_cond_signal(&workers->has_job);
    else if (workers->n_threads < workers->n_usual + MAX_SPARE)
        add_thread(workers);
}

static struct job *next_job(struct workers *workers)
{
    struct job *job = workers->queue;
    while (job && !may_start(workers, job))
        job = job->next;
    return job;
}

static void *run(void *context)
{
    struct workers *workers = context;
    pthread_mutex_lock(&workers->mutex);
    while (!workers->stopping) {
        struct job *job = next_job(workers);
        if (!job) {
            pthread_cond_wait(&workers->has_job, &workers->mutex);
            continue;
        }
        unsigned *n_in_lane = lane_count(workers, job), n_writes = job->writes;
        DL_DELETE(workers->queue, job);
        ++*n_in_lane;
        workers->n_running++;
        workers->n_writing += n_writes;
        if (next_job(workers))
            wake_one(workers);
        pthread_mutex_unlock(&workers->mutex);
        job->run(job);
        pthread_mutex_lock(&workers->mutex);
        --*n_in_lane;
        workers->n_running--;
        workers->n_writing -= n_writes;
    }
    pthread_mutex_unlock(&workers->mutex);
    return NULL;
}

enum status workers_start(unsigned n_per_lane, struct workers **out)
{
    unsigned n_usual = n_per_lane + 4;
    struct workers *workers =
        calloc(1, sizeof *workers + (n_usual + MAX_SPARE) * sizeof(pthread_t));
    if (!workers)
        return fail_no_memory();
    workers->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    workers->has_job = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    workers->n_per_lane = n_per_lane;
    workers->n_usual = n_usual;
    enum status status = STATUS_OK;
    while (status == STATUS_OK && workers->n_threads < n_usual)
        status = add_thread(workers);
    if (status == STATUS_OK)
        *out = workers;
    else
        workers_stop(workers);
    return status;
}

void workers_stop(struct workers *workers)
{
    if (!workers)
        return;
    pthread_mutex_lock(&workers->mutex);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->has_job);
    pthread_mutex_unlock(&workers->mutex);
    for (unsigned i = 0; i < workers->n_threads; i++)
        pthread_join(workers->threads[i], NULL);
    free(workers);
}

void workers_submit(struct workers *workers, struct job *job)
{
    pthread_mutex_lock(&workers->mutex);
    DL_APPEND(workers->queue, job);
    if (may_start(workers, job))
        wake_one(workers);
    pthread_mutex_unlock(&workers->mutex);
}
