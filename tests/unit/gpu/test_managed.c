/* test_managed.c: how tables get into managed memory and stay on the card, by counts of faults. */
#include "base/clock.h"
#include "base/log.h"
#include "gpu/jobs/gpu_filter.h"
#include "standin_rig.h"

/* A key lies in one line of this filter, which has about 120 pages. */
static struct filter_spec large(void)
{
    return rig_bloom(4000000, 1e-3);
}

static uint64_t pages_prefetched_since(struct standin_counts before)
{
    return divide_up(standin_counts().prefetched_bytes - before.prefetched_bytes,
                     STANDIN_PAGE_BYTES);
}

static void expect_card_to_answer(const struct subject *subject, uint32_t n_members)
{
    assert_int_equal(gpu_placement(subject->placed), PLACEMENT_MANAGED);
    assert_int_equal(subject_check(subject, 0, n_members + 2000).outcome, JOB_ANSWERED);
    assert_int_equal(subject_ask(subject, 0, n_members).n_set, n_members);
    assert_int_equal(standin_counts().n_card_faults, 0);
    assert_int_equal(standin_counts().n_host_read_faults, 0);
}

static void free_and_note_host_bytes(void *host_bytes, void *table, uint64_t size_bytes)
{
    *(uint64_t *)host_bytes = standin_counts().managed_host_bytes;
    host_table_allocator.free(host_table_allocator.context, table, size_bytes);
}

TEST(a_table_moves_without_a_fault_and_is_never_twice_on_the_host)
{
    uint64_t host_bytes = UINT64_MAX;
    struct table_allocator tables = {host_table_allocator.alloc, free_and_note_host_bytes,
                                     &host_bytes};
    struct gpu *gpu = rig_open(GPU_MEMORY_MANAGED, 0);
    struct subject *subject = subject_attach(gpu, large(), 1000, &tables);
    gpu_settle(subject->placed);
    assert_int_equal(host_bytes, 0);
    assert_int_equal(standin_counts().managed_bytes, rig_table_bytes(large()));
    assert_int_equal(standin_counts().prefetched_bytes, rig_table_bytes(large()));
    assert_int_equal(standin_counts().n_advised, 1);
    expect_card_to_answer(subject, 1000);
    assert_int_equal(standin_counts().n_host_write_faults, 0);
    subject_free(subject);
    rig_close(gpu);
}

/* Every fault of the host's must have been announced. */
static void add_as_announced(void *context)
{
    static uint64_t n_keys, seed;
    struct subject *subject = context;
    rwlock_write(&subject->lock);
    bool may_write_stall = gpu_write_may_stall(subject->placed);
    bool may_read_stall = gpu_read_may_stall(subject->placed);
    struct standin_counts before = standin_counts();
    uint64_t digest = random_next(&seed);
    uint8_t was_new;
    size_t n_applied;
    struct buffer effects = {0};
    /* Two steps in three, so that the move finds a moment. */
    if (n_keys++ % 3 != 0) {
        assert_ok(
            filter_add(subject->filter, &digest, 1, ADD_ALWAYS, &was_new, &n_applied, &effects));
        gpu_note_effects(subject->placed, buffer_bytes(&effects));
    }
    filter_query(subject->filter, &digest, 1, &was_new);
    struct standin_counts after = standin_counts();
    rwlock_end_write(&subject->lock);
    buffer_free(&effects);
    assert_true(may_write_stall || after.n_host_write_faults == before.n_host_write_faults);
    assert_true(may_read_stall || after.n_host_read_faults == before.n_host_read_faults);
}

TEST(callers_are_told_when_they_may_fault)
{
    struct gpu *gpu = rig_open(GPU_MEMORY_MANAGED, 0);
    standin_stall(true);
    struct subject *subject = subject_attach(gpu, large(), 0, NULL);
    assert_false(gpu_write_may_stall(subject->placed));
    while (!gpu_write_may_stall(subject->placed) || gpu_read_may_stall(subject->placed))
        step_card(add_as_announced, subject);
    standin_stall(false);
    for (int i = 0; i < 10; i++)
        add_as_announced(subject);
    assert_true(standin_counts().n_host_read_faults > 0);
    assert_true(standin_counts().n_host_write_faults > 0);
    subject_free(subject);
    rig_close(gpu);
}

TEST(a_small_write_costs_the_pages_that_it_changed)
{
    enum { N_ADDS = 24 };
    struct gpu *gpu = rig_open(GPU_MEMORY_MANAGED, 0);
    struct subject *subject = subject_new(gpu, large(), 0);
    struct standin_counts before = standin_counts();
    for (uint32_t i = 0; i < N_ADDS; i++) {
        subject_add(subject, i, 1);
        gpu_settle(subject->placed);
        expect_card_to_answer(subject, i + 1);
    }
    assert_int_equal(standin_counts().n_host_write_faults, N_ADDS);
    assert_int_equal(pages_prefetched_since(before), N_ADDS);
    subject_free(subject);
    rig_close(gpu);
}

TEST(the_cpu_answers_while_many_pages_are_dirty)
{
    struct gpu *gpu = rig_open(GPU_MEMORY_MANAGED, 0);
    struct subject *subject = subject_new(gpu, large(), 0);
    struct standin_counts before = standin_counts();
    standin_stall(true);
    subject_add(subject, 0, 2 * MAX_LISTED_RANGES);
    assert_int_equal(subject_ask(subject, 0, 2000).outcome, JOB_UNANSWERED);
    standin_stall(false);
    while (subject_ask(subject, 0, 2000).outcome == JOB_UNANSWERED)
        rig_nap();
    expect_card_to_answer(subject, 2 * MAX_LISTED_RANGES);
    assert_int_equal(pages_prefetched_since(before), standin_counts().n_host_write_faults);
    subject_free(subject);
    rig_close(gpu);
}

static void dirty_many_pages(void *subject)
{
    static uint64_t n_keys;
    subject_add(subject, n_keys, 2 * MAX_LISTED_RANGES);
    n_keys += 2 * MAX_LISTED_RANGES;
}

TEST(lookups_do_not_keep_up_a_prefetch_that_writes_outrun)
{
    struct gpu *gpu = rig_open(GPU_MEMORY_MANAGED, 0);
    struct subject *subject = subject_new(gpu, large(), 0);
    struct gpu_filter *placed = subject->placed;
    standin_stall(true);
    dirty_many_pages(subject);
    while (placed->tenant.rests_until_ns == 0)
        step_card(dirty_many_pages, subject);
    assert_int_equal(subject_ask(subject, 0, 2000).outcome, JOB_UNANSWERED);
    assert_true(!placed->tenant.wanted || clock_monotonic_ns() >= placed->tenant.rests_until_ns);
    standin_stall(false);
    gpu_settle(placed);
    expect_card_to_answer(subject, 10);
    subject_free(subject);
    rig_close(gpu);
}

TEST(no_mix_of_writes_and_growth_makes_the_card_fault)
{
    struct filter_spec specs[] = {rig_bloom(3000, 1e-9), rig_cuckoo(3000, 32), large()};
    for (uint64_t i = 0, seed = 5; i < COUNT_OF(specs); i++) {
        specs[i].expansion = 16;
        struct gpu *gpu = rig_open(GPU_MEMORY_MANAGED, 0);
        struct subject *subject = subject_new(gpu, specs[i], 0);
        for (uint32_t n_added = 0; n_added < 60000;) {
            uint32_t n_keys = 1U << random_below(&seed, 14);
            subject_add(subject, n_added, n_keys);
            if (random_below(&seed, 2))
                gpu_settle(subject->placed);
            subject_check(subject, n_added, n_keys);
            n_added += n_keys;
            /* A write must not overlap the placer's own kernels, which may then fault. */
            gpu_settle(subject->placed);
        }
        assert_int_equal(standin_counts().n_card_faults, 0);
        assert_int_equal(standin_counts().managed_bytes, gpu_card_bytes(subject->placed));
        subject_free(subject);
        rig_close(gpu);
    }
}

TEST(a_large_prefetch_is_not_one_piece_of_work)
{
    struct filter_spec spec = rig_cuckoo(17000000, 32);
    struct gpu *gpu = rig_open(GPU_MEMORY_MANAGED, 0);
    struct subject *subject = subject_new(gpu, spec, 0);
    assert_int_equal(standin_counts().n_prefetches, 2);

    subject_add(subject, 0, 20000); /* changes every page */
    gpu_settle(subject->placed);
    assert_int_equal(standin_counts().n_prefetches, 2 + divide_up(rig_table_bytes(spec), 16 * MiB));
    expect_card_to_answer(subject, 20000);
    subject_free(subject);
    rig_close(gpu);
}

TEST(a_filter_moves_in_once_another_has_made_room)
{
    struct filter_spec spec = rig_bloom(40000, 1e-3);
    struct gpu *gpu = rig_open(GPU_MEMORY_MANAGED, rig_table_bytes(spec) * 16 / 10);
    struct subject *first = subject_new(gpu, spec, 1000), *second = subject_new(gpu, spec, 1000);
    assert_int_equal(gpu_placement(second->placed), PLACEMENT_SIEVE);
    subject_free(first);
    gpu_settle(second->placed);
    expect_card_to_answer(second, 1000);
    subject_free(second);
    rig_close(gpu);
}

static void await_move(const struct subject *subject)
{
    while (gpu_placement(subject->placed) != PLACEMENT_MANAGED)
        rig_nap();
    gpu_settle(subject->placed);
}

TEST(a_filter_moves_in_once_another_program_has_made_room)
{
    struct filter_spec spec = rig_bloom(40000, 1e-3);
    standin_set_card_bytes(rig_table_bytes(spec) * 2);
    struct gpu *gpu = rig_open(GPU_MEMORY_MANAGED, 0);
    standin_set_card_bytes(rig_table_bytes(spec) / 8);
    struct subject *subject = subject_new(gpu, spec, 1000);
    assert_int_equal(gpu_placement(subject->placed), PLACEMENT_CPU);
    standin_set_card_bytes(rig_table_bytes(spec) * 2);
    await_move(subject);
    expect_card_to_answer(subject, 1000);
    subject_free(subject);
    rig_close(gpu);
}

static char logged[1024];

static void keep_line(const char *line)
{
    strncat(logged, line, sizeof logged - strlen(logged) - 1);
}

TEST(a_refusal_is_logged_and_is_not_for_good)
{
    const char *causes[] = {"allocate managed memory: out of memory", "advise that a table"};
    log_redirect(keep_line);
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        logged[0] = '\0';
        standin_set_flaw(i == 0 ? STANDIN_REFUSES_MANAGED : STANDIN_REFUSES_ADVICE);
        struct gpu *gpu = rig_open(GPU_MEMORY_MANAGED, 0);
        struct subject *subject = subject_new(gpu, rig_bloom(1000, 1e-3), 1000);
        assert_int_equal(gpu_placement(subject->placed), PLACEMENT_MIRROR);
        assert_non_null(strstr(logged, causes[i]));
        standin_set_flaw(STANDIN_SOUND);
        await_move(subject);
        expect_card_to_answer(subject, 1000);
        assert_non_null(strstr(logged, "is in managed memory now"));
        subject_free(subject);
        rig_close(gpu);
    }
}

/* The card's work goes on to succeed, as when it was the launcher that met the fault. */
TEST(no_table_moves_after_a_fault)
{
    struct gpu *gpu = rig_open(GPU_MEMORY_MANAGED, 0);
    standin_stall(true);
    struct subject *subject = subject_attach(gpu, rig_bloom(1000, 1e-3), 1000, NULL);
    while (!standin_has_stalled_work())
        rig_nap();
    card_fail(gpu_card(gpu));
    standin_stall(false);
    gpu_settle(subject->placed);
    assert_false(gpu_card(gpu)->tables_lost);
    assert_int_equal(standin_counts().managed_bytes, 0);
    assert_int_equal(subject_ask(subject, 0, 1000).outcome, JOB_UNANSWERED);
    subject_free(subject);
    gpu_close(gpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CARD_TEST(a_table_moves_without_a_fault_and_is_never_twice_on_the_host),
        CARD_TEST(callers_are_told_when_they_may_fault),
        CARD_TEST(a_small_write_costs_the_pages_that_it_changed),
        CARD_TEST(the_cpu_answers_while_many_pages_are_dirty),
        CARD_TEST(lookups_do_not_keep_up_a_prefetch_that_writes_outrun),
        CARD_TEST(no_mix_of_writes_and_growth_makes_the_card_fault),
        CARD_TEST(a_large_prefetch_is_not_one_piece_of_work),
        CARD_TEST(a_filter_moves_in_once_another_has_made_room),
        CARD_TEST(a_filter_moves_in_once_another_program_has_made_room),
        CARD_TEST(a_refusal_is_logged_and_is_not_for_good),
        CARD_TEST(no_table_moves_after_a_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
