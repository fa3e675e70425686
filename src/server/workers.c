/* workers.c: one queue, from which a thread takes the oldest task whose topic has room. */
#include "server/workers.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/thread.h"

enum { N_TOPICS = 1024, MAX_SPARE = 64, N_KEPT_FOR_READS = 16 };

struct workers {
    pthread_mutex_t mutex;
    pthread_cond_t has_task;
    struct task *queue;
    unsigned n_per_topic, n_usual, n_running, n_writing, n_in_topic[2][N_TOPICS];
    bool stopping;
    unsigned n_threads;
    pthread_t threads[];
};

static unsigned *topic_count(struct workers *workers, const struct task *task)
{
    return &workers->n_in_topic[task->writes][task->topic % N_TOPICS];
}

static bool may_start(struct workers *workers, const struct task *task)
{
    unsigned n_in_topic = *topic_count(workers, task);
    if (n_in_topic >= workers->n_per_topic ||
        (n_in_topic > 1 && workers->n_running >= workers->n_usual))
        return false;
    return !task->writes || workers->n_writing < workers->n_usual + MAX_SPARE - N_KEPT_FOR_READS;
}

static void *run(void *context);

static enum status add_thread(struct workers *workers)
{
    enum status status =
        thread_start(&workers->threads[workers->n_threads], "filterd-worker", run, workers);
    workers->n_threads += status == STATUS_OK;
    return status;
}

/* If no thread can be had, the task waits for one to finish. */
static void wake_one(struct workers *workers)
{
    if (workers->n_running < workers->n_threads)
        pthread_cond_signal(&workers->has_task);
    else if (workers->n_threads < workers->n_usual + MAX_SPARE)
        add_thread(workers);
}

static struct task *next_task(struct workers *workers)
{
    struct task *task = workers->queue;
    while (task && !may_start(workers, task))
        task = task->next;
    return task;
}

static void *run(void *context)
{
    struct workers *workers = context;
    pthread_mutex_lock(&workers->mutex);
    while (!workers->stopping) {
        struct task *task = next_task(workers);
        if (!task) {
            pthread_cond_wait(&workers->has_task, &workers->mutex);
            continue;
        }
        unsigned *n_in_topic = topic_count(workers, task), n_writes = task->writes;
        DL_DELETE(workers->queue, task);
        ++*n_in_topic;
        workers->n_running++;
        workers->n_writing += n_writes;
        if (next_task(workers))
            wake_one(workers);
        pthread_mutex_unlock(&workers->mutex);
        task->run(task);
        pthread_mutex_lock(&workers->mutex);
        --*n_in_topic;
        workers->n_running--;
        workers->n_writing -= n_writes;
    }
    pthread_mutex_unlock(&workers->mutex);
    return NULL;
}

enum status workers_start(unsigned n_per_topic, struct workers **out)
{
    unsigned n_usual = n_per_topic + 4;
    struct workers *workers =
        calloc(1, sizeof *workers + (n_usual + MAX_SPARE) * sizeof(pthread_t));
    if (!workers)
        return fail_no_memory();
    workers->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    workers->has_task = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    workers->n_per_topic = n_per_topic;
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
    pthread_cond_broadcast(&workers->has_task);
    pthread_mutex_unlock(&workers->mutex);
    for (unsigned i = 0; i < workers->n_threads; i++)
        pthread_join(workers->threads[i], NULL);
    free(workers);
}

void workers_submit(struct workers *workers, struct task *task)
{
    pthread_mutex_lock(&workers->mutex);
    DL_APPEND(workers->queue, task);
    if (may_start(workers, task))
        wake_one(workers);
    pthread_mutex_unlock(&workers->mutex);
}
