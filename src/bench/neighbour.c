/* neighbour.c: what each neighbour prepares, and what it then does beside the bystanders. */
#include "bench/neighbour.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <uv.h>

#include "base/clock.h"
#include "bench/answers.h"
#include "bench/daemon.h"
#include "bench/load.h"

enum {
    N_LISTED_FILTERS = 100000,
    N_LISTINGS = 1000,
    N_FLUSHED_FILTERS = 1000000,
    STALL_MS = 8000,
    N_HEAVY_KEYS = 1 << 24,
    N_GROUP_KEYS = 1 << 22,
    SMALL_ADD_KEYS = 1000,
    /* Small enough to run on a loop, and together twice what the log buffers. */
    PIPELINED_ADD_KEYS = 16384,
    PIPELINE_DEPTH = 512,
    OWN_KEYS = 4096,
    LOOKUPS_PER_S = 1000,
};

struct scene {
    const struct cell *cell;
    struct daemon daemon;
    struct target own, busy; /* the bystanders' filter and the neighbour's */
    struct fill_plan plan;   /* of `busy` */
    struct filterd_client *client;
    double longest_us;  /* of the neighbour's requests */
    enum status status; /* after a failure, the steps below do nothing */
};

static uint64_t scaled(const struct scene *scene, uint64_t amount)
{
    return (uint64_t)ceil((double)amount * scene->cell->scale);
}

static struct key_range new_keys(const struct scene *scene, uint64_t n_keys)
{
    return (struct key_range){SYNTHETIC_FIRST_ADDED,
                              min_u64(scaled(scene, n_keys), scene->plan.capacity / 2)};
}

static void note_time(struct scene *scene, uint64_t start_ns)
{
    scene->longest_us = fmax(scene->longest_us, (double)(clock_monotonic_ns() - start_ns) / 1e3);
}

static const struct filterd_reply *ask(struct scene *scene, size_t n_args, const char *const *args,
                                       const size_t *sizes)
{
    const struct filterd_reply *reply = NULL;
    uint64_t start_ns = clock_monotonic_ns();
    if (scene->status == STATUS_OK)
        scene->status =
            (enum status)filterd_client_command(scene->client, n_args, args, sizes, &reply);
    note_time(scene, start_ns);
    for (size_t i = 0; scene->status == STATUS_OK && reply->items && i < reply->size; i++)
        if (reply->items[i].type == FILTERD_REPLY_ERROR) /* of a command in a transaction */
            scene->status = fail_with(STATUS_SERVER, "%s", reply->items[i].text);
    return reply;
}

#define SAY(scene, ...)                                                                            \
    ask(scene, COUNT_OF(((const char *[]){__VA_ARGS__})), (const char *[]){__VA_ARGS__}, NULL)

static void reserve(struct scene *scene)
{
    uint64_t start_ns = clock_monotonic_ns();
    if (scene->status == STATUS_OK)
        scene->status = fill_reserve(&scene->plan, &scene->busy, true);
    note_time(scene, start_ns);
}

static void add(struct scene *scene, const struct target *target, struct key_range range,
                uint64_t batch_keys, uint64_t depth)
{
    struct cell cell = {.op = OP_ADD,
                        .batch_keys = min_u64(batch_keys, range.n_keys),
                        .depth = depth,
                        .n_connections = 1};
    struct load adds = {.workload = {.cell = cell, .target = target, .range = range}};
    if (scene->status == STATUS_OK)
        scene->status = load_run_once(&adds);
    if (scene->status == STATUS_OK)
        scene->longest_us = fmax(scene->longest_us, tally_latency_us(&adds.tally, 1));
}

static void touch_every_page(struct scene *scene)
{
    add(scene, &scene->busy, (struct key_range){0, scene->plan.n_members}, SMALL_ADD_KEYS, 1);
}

static void add_at_once(struct scene *scene, struct key_range range, bool as_group)
{
    uint64_t *digests = malloc(range.n_keys * sizeof *digests);
    if (!digests) {
        scene->status = fail_no_memory();
        return;
    }
    for (size_t i = 0; i < range.n_keys; i++)
        digests[i] = range.first + i;
    synthetic_digests(SHAPE_8_BYTES, digests, range.n_keys);
    uint32_t ends[] = {0, (uint32_t)range.n_keys};
    const char *args[] = {"FD.MADD", scene->busy.name, "GROUPS", (const char *)ends, NULL, NULL};
    size_t sizes[] = {strlen(args[0]), strlen(args[1]), strlen(args[2]), sizeof ends, 0, 0};
    size_t at = as_group ? 4 : 2;
    sizes[at] = strlen(args[at] = "DIGESTS");
    args[at + 1] = (const char *)digests;
    sizes[at + 1] = range.n_keys * sizeof *digests;
    ask(scene, at + 2, args, sizes);
    free(digests);
}

static void make_small_filters(struct scene *scene, uint64_t n_filters)
{
    for (uint64_t i = 0; i < n_filters && scene->status == STATUS_OK; i++) {
        char name[32];
        snprintf(name, sizeof name, "small-%" PRIu64, i);
        scene->status = (enum status)filterd_client_send(
            scene->client, 3, (const char *[]){"BF.ADD", name, "key"}, NULL);
    }
    const struct filterd_reply *reply;
    for (uint64_t i = 0; i < n_filters && scene->status == STATUS_OK; i++)
        scene->status = (enum status)filterd_client_receive(scene->client, &reply);
}

static void prepare(struct scene *scene)
{
    enum cell_neighbour neighbour = scene->cell->neighbour;
    if (neighbour == NEIGHBOUR_KEYS || neighbour == NEIGHBOUR_FLUSH)
        make_small_filters(scene, scaled(scene, neighbour == NEIGHBOUR_KEYS ? N_LISTED_FILTERS
                                                                            : N_FLUSHED_FILTERS));
    if (neighbour == NEIGHBOUR_STALL || neighbour == NEIGHBOUR_EXEC ||
        neighbour == NEIGHBOUR_GROUP) {
        reserve(scene);
        touch_every_page(scene);
    }
    scene->longest_us = NAN;
}

static void act(struct scene *scene)
{
    switch (scene->cell->neighbour) {
    case NEIGHBOUR_NONE:
    case NEIGHBOUR_IDLE:
        break;
    case NEIGHBOUR_KEYS:
        SAY(scene, "MULTI");
        for (uint64_t i = 0; i < scaled(scene, N_LISTINGS); i++)
            SAY(scene, "KEYS", "*none*");
        SAY(scene, "EXEC");
        break;
    case NEIGHBOUR_STALL:
        scene->status = daemon_stall(&scene->daemon, (unsigned)scaled(scene, STALL_MS));
        add(scene, &scene->busy, new_keys(scene, N_HEAVY_KEYS), PIPELINED_ADD_KEYS, PIPELINE_DEPTH);
        break;
    case NEIGHBOUR_FLUSH:
        SAY(scene, "FLUSHALL");
        break;
    case NEIGHBOUR_FIRST_ADDS:
        reserve(scene);
        scene->longest_us = NAN;
        touch_every_page(scene);
        break;
    case NEIGHBOUR_EXEC:
        SAY(scene, "MULTI");
        add_at_once(scene, new_keys(scene, N_HEAVY_KEYS), false);
        SAY(scene, "EXEC");
        break;
    case NEIGHBOUR_GROUP:
        add_at_once(scene, new_keys(scene, N_GROUP_KEYS), true);
        break;
    case NEIGHBOUR_CLEAR:
        /* The first clear meets a card that is placing the table; the rest free one in use. */
        reserve(scene);
        SAY(scene, "BF.ADD", scene->busy.name, "key");
        SAY(scene, "FD.CLEAR", scene->busy.name);
        touch_every_page(scene);
        SAY(scene, "FD.CLEAR", scene->busy.name);
        touch_every_page(scene);
        SAY(scene, "DEL", scene->busy.name);
        break;
    }
}

/* The daemon gives each new connection to the loop with the fewest, so `n_loops` meet them all. */
static void open_bystander(struct scene *scene, const struct target *target, uint64_t n_loops,
                           double present_share, struct load *load)
{
    load->limits.keys_per_s = LOOKUPS_PER_S;
    load->workload = (struct workload){.cell = {.form = FORM_SINGLE,
                                                .present_share = present_share,
                                                .batch_keys = 1,
                                                .depth = 1,
                                                .n_connections = n_loops,
                                                .n_client_threads = 1},
                                       .target = target,
                                       .range = synthetic_members(SHAPE_8_BYTES, OWN_KEYS),
                                       .n_distinct_keys = OWN_KEYS,
                                       .checking = CHECK_AT_LEAST};
    if (scene->status == STATUS_OK)
        scene->status = load_open(load);
}

/* The others ask for the neighbour's filter, so that a loop which waits for that is seen. */
static enum status watch(struct scene *scene, uint64_t n_loops, struct trial *trial)
{
    bool keeps_members = scene->cell->neighbour != NEIGHBOUR_FLUSH;
    struct load own = {0}, others = {0};
    open_bystander(scene, &scene->own, n_loops, keeps_members ? 0.5 : 0, &own);
    open_bystander(scene, &scene->busy, n_loops, 0, &others);
    prepare(scene);
    enum status status = scene->status;
    if (status == STATUS_OK) {
        load_start(&own);
        load_start(&others);
        act(scene);
        uv_sleep((unsigned)(scene->daemon.setup->seconds * 1000)); /* for work that was put off */
        own.is_stopped = others.is_stopped = true;
        enum status of_others = load_finish(&others), of_own = load_finish(&own);
        status = of_own != STATUS_OK ? of_own : of_others != STATUS_OK ? of_others : scene->status;
    }
    if (status == STATUS_OK)
        status = answers_conclude(&own.workload);
    trial_note_tally(trial, &own.tally);
    trial->longest_us = tally_latency_us(&own.tally, 1);
    trial->neighbour_longest_us = scene->longest_us;
    trial->false_positive_rate = own.workload.false_positive_rate;
    load_close(&own);
    load_close(&others);
    return status;
}

static enum status perform(struct scene *scene, struct trial *trial)
{
    struct filterd_client_options options = {.port = scene->daemon.port,
                                             .timeout_ms = LOAD_SILENCE_LIMIT_MS};
    scene->status = (enum status)filterd_client_connect(&options, &scene->client);
    struct key_range members = synthetic_members(SHAPE_8_BYTES, OWN_KEYS);
    SAY(scene, "BF.RESERVE", scene->own.name, "0.001", "10000");
    add(scene, &scene->own, members, SMALL_ADD_KEYS, 1);
    const struct filterd_reply *reply = SAY(scene, "CONFIG", "GET", "io-threads");
    if (scene->status != STATUS_OK)
        return scene->status;
    const struct filterd_reply *threads = filterd_reply_field(reply, "io-threads");
    uint64_t n_loops = threads && threads->text ? strtoull(threads->text, NULL, 10) : 0;
    return n_loops ? watch(scene, n_loops, trial)
                   : fail_with(STATUS_SERVER, "the daemon does not count its loops");
}

enum status neighbour_run(const struct bench_setup *setup, const struct cell *cell,
                          struct trial *trial)
{
    struct scene scene = {.cell = cell,
                          .daemon = {.setup = setup, .cell = cell},
                          .own = {"own", .n_ports = 1},
                          .busy = {"busy", .n_ports = 1}};
    enum status status = fill_plan(setup, cell, 0, &scene.plan);
    if (status == STATUS_OK)
        status = daemon_start(&scene.daemon);
    scene.own.ports[0] = scene.busy.ports[0] = scene.daemon.port;
    if (status == STATUS_OK)
        status = perform(&scene, trial);
    filterd_client_close(scene.client);
    daemon_stop(&scene.daemon);
    return status;
}
