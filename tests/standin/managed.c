/* managed.c: which side has each page of the stand-in's managed memory, and the faults that follow.
 *
 * The host and the card see the same bytes through two mappings. The host's is protected as the
 * driver would have it, so its faults are real ones. The card's are counted by the kernels. */
#include "managed.h"

#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <utlist.h>

#include "base/bytes.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* for the list, and changes of sides */
static struct pages *all_pages;
static struct sigaction other_handler;

static uint64_t n_pages_of(const struct pages *pages)
{
    return pages->size / STANDIN_PAGE_BYTES;
}

static void set_sides(struct pages *pages, uint64_t page, unsigned sides)
{
    unsigned before = atomic_exchange(&pages->sides[page], sides);
    standin.managed_host_bytes += (sides & ON_HOST ? STANDIN_PAGE_BYTES : 0);
    standin.managed_host_bytes -= (before & ON_HOST ? STANDIN_PAGE_BYTES : 0);
    int protection = sides == ON_HOST  ? PROT_READ | PROT_WRITE
                     : sides & ON_HOST ? PROT_READ
                                       : PROT_NONE;
    if (sides != before && (sides | before) & ON_HOST &&
        mprotect(pages->host + page * STANDIN_PAGE_BYTES, STANDIN_PAGE_BYTES, protection) != 0)
        abort();
}

static void bring(struct pages *pages, uint64_t page, enum page_side side)
{
    set_sides(pages, page, side | (pages->read_mostly ? pages->sides[page] : 0));
}

static bool may_fault_here(void)
{
    char name[16];
    return !standin.faultless_thread || prctl(PR_GET_NAME, name) != 0 ||
           strcmp(name, standin.faultless_thread) != 0;
}

/* A write to a page that the host lacks comes here twice, the first time as a read. */
static void on_host_fault(int signal, siginfo_t *info, void *context)
{
    (void)context;
    pthread_mutex_lock(&mutex);
    struct pages *pages = all_pages;
    while (pages && (uintptr_t)info->si_addr - (uintptr_t)pages->host >= pages->size)
        pages = pages->next;
    uint64_t page =
        pages ? (uint64_t)((char *)info->si_addr - pages->host) / STANDIN_PAGE_BYTES : 0;
    if (!pages) {
        sigaction(signal, &other_handler, NULL); /* which gets it when the access is tried again */
    } else if (!(pages->sides[page] & ON_HOST)) {
        standin.n_host_read_faults++;
        bring(pages, page, ON_HOST);
    } else if (pages->sides[page] & ON_CARD) {
        assert(may_fault_here());
        standin.n_host_write_faults++;
        set_sides(pages, page, ON_HOST);
    }
    pthread_mutex_unlock(&mutex);
}

/* Each time, since cmocka puts in a handler of its own for every test. */
static void catch_host_faults(void)
{
    struct sigaction ours = {.sa_sigaction = on_host_fault, .sa_flags = SA_SIGINFO}, before;
    sigaction(SIGSEGV, &ours, &before);
    if (before.sa_sigaction != on_host_fault)
        other_handler = before;
}

struct pages *pages_new(size_t size)
{
    size = round_up(size, STANDIN_PAGE_BYTES);
    struct pages *pages = calloc(1, sizeof *pages + size / STANDIN_PAGE_BYTES);
    int file = memfd_create("managed", MFD_CLOEXEC);
    if (!pages || file < 0 || ftruncate(file, (off_t)size) != 0)
        abort();
    pages->size = size;
    pages->host = mmap(NULL, size, PROT_NONE, MAP_SHARED, file, 0);
    pages->card = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    assert(pages->host != MAP_FAILED && pages->card != MAP_FAILED);
    close(file);
    pthread_mutex_lock(&mutex);
    catch_host_faults();
    LL_PREPEND(all_pages, pages);
    pthread_mutex_unlock(&mutex);
    return pages;
}

void pages_free(struct pages *pages)
{
    pthread_mutex_lock(&mutex);
    LL_DELETE(all_pages, pages);
    for (uint64_t page = 0; page < n_pages_of(pages); page++)
        set_sides(pages, page, 0);
    pthread_mutex_unlock(&mutex);
    munmap(pages->host, pages->size);
    munmap(pages->card, pages->size);
    free(pages);
}

void pages_prefetch(struct pages *pages, size_t offset, size_t size, enum page_side side)
{
    for (uint64_t page = offset / STANDIN_PAGE_BYTES; page * STANDIN_PAGE_BYTES < offset + size;
         page++) {
        pthread_mutex_lock(&mutex);
        bring(pages, page, side);
        pthread_mutex_unlock(&mutex);
    }
}

void pages_touch(struct pages *pages, size_t offset, size_t size)
{
    for (uint64_t page = offset / STANDIN_PAGE_BYTES;
         pages && page * STANDIN_PAGE_BYTES < offset + size; page++) {
        if (pages->sides[page] & ON_CARD)
            continue;
        standin.n_card_faults++;
        pages_prefetch(pages, page * STANDIN_PAGE_BYTES, 1, ON_CARD);
    }
}
