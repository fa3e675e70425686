/* test_placement.c: whole copy, sieve or CPU, as filters come, grow and go. */
#include "gpu/copy/plan.h"
#include "rig.h"

enum { N_MEMBERS = 40000, FIRST_ABSENT = 1 << 30 };

static struct gpu_plan plan_at(struct filter_spec spec, unsigned percent)
{
    struct layer layer;
    assert_ok(filter_plan(&spec, &layer));
    return gpu_plan(&layer, 1, layer.size_bytes * percent / 100);
}

TEST(a_filter_larger_than_the_card_plans_a_sieve)
{
    const uint64_t n_keys = UINT64_C(50000000000);
    const struct {
        struct filter_spec spec;
        unsigned percent;
    } cases[] = {
        {rig_bloom(n_keys, 1e-3), 51}, {rig_bloom(n_keys, 1e-6), 35}, {rig_cuckoo(n_keys, 32), 26}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct gpu_plan plan = plan_at(cases[i].spec, cases[i].percent);
        assert_int_equal(plan.placement, PLACEMENT_SIEVE);
        assert_in_range(plan.card_bytes * 100 / rig_table_bytes(cases[i].spec),
                        cases[i].percent - 3, cases[i].percent - 1);
        assert_true(plan.passed_share > 0.005 && plan.passed_share < 0.035);
        assert_int_equal(plan_at(cases[i].spec, 100).placement, PLACEMENT_MIRROR);
        assert_int_equal(plan_at(cases[i].spec, 10).placement, PLACEMENT_CPU);
    }
    assert_int_equal(plan_at(rig_cuckoo(n_keys, 8), 99).placement, PLACEMENT_CPU);
}

TEST(grants_fit_and_stand_while_nothing_changes)
{
    for (uint64_t seed = 3, round = 0; round < 300; round++) {
        struct card_claim claims[6] = {0};
        for (size_t i = 0; i < COUNT_OF(claims); i++) {
            uint64_t n_keys = 1 + random_below(&seed, 1000000);
            struct filter_spec spec = random_below(&seed, 2)
                                          ? rig_cuckoo(n_keys, 8 << random_below(&seed, 3))
                                          : rig_bloom(n_keys, 1.0 / (double)(4 << (round % 5 * 5)));
            if (random_below(&seed, 3) == 0)
                spec = rig_static(n_keys, 1.0 / (double)(4 << (round % 5 * 5)));
            struct layer layer;
            assert_ok(filter_plan(&spec, &layer));
            plan_claim(&claims[i], &layer, 1);
            claims[i].held = (enum card_level)random_below(&seed, N_CARD_LEVELS);
            claims[i].next = i > 0 ? &claims[i - 1] : NULL;
        }
        uint64_t limit_bytes = random_below(&seed, 8 * MiB), used_bytes = 0, spent_bytes = 0;
        plan_grant(&claims[5], limit_bytes);
        for (size_t i = 0; i < COUNT_OF(claims); i++) {
            used_bytes += claims[i].needs_bytes[claims[i].granted];
            claims[i].held = claims[i].granted;
            spent_bytes += claims[i].held_bytes = claims[i].granted_bytes;
        }
        assert_true(used_bytes <= spent_bytes && spent_bytes <= limit_bytes);
        plan_grant(&claims[5], limit_bytes);
        for (size_t i = 0; i < COUNT_OF(claims); i++) {
            const struct card_claim *claim = &claims[i];
            assert_int_equal(claim->granted, claim->held);
            assert_int_equal(claim->granted_bytes, claim->held_bytes);
            assert_true(claim->held == LEVEL_WHOLE ||
                        claim->needs_bytes[claim->held + 1] - claim->needs_bytes[claim->held] >
                            limit_bytes - used_bytes);
        }
    }
}

TEST(a_sieve_passes_its_keys_and_the_planned_share_of_others)
{
    const struct {
        struct filter_spec spec;
        unsigned percent;
    } cases[] = {{rig_bloom(N_MEMBERS, 1e-3), 51},
                 {rig_bloom(N_MEMBERS, 1e-3), 35},
                 {rig_bloom(N_MEMBERS, 1e-6), 35},
                 {rig_cuckoo(N_MEMBERS, 32), 26},
                 {rig_cuckoo(N_MEMBERS, 16), 51}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct gpu_plan plan = plan_at(cases[i].spec, cases[i].percent);
        struct gpu *gpu =
            rig_open(GPU_MEMORY_MIRROR, rig_table_bytes(cases[i].spec) * cases[i].percent / 100);
        struct subject *subject = subject_new(gpu, cases[i].spec, N_MEMBERS / 2);
        subject_add(subject, N_MEMBERS / 2, N_MEMBERS / 2);
        assert_int_equal(gpu_placement(subject->placed), PLACEMENT_SIEVE);
        assert_int_equal(gpu_card_bytes(subject->placed), plan.card_bytes);
        assert_int_equal(subject_check(subject, N_MEMBERS - SLAB_KEYS, SLAB_KEYS).n_set, SLAB_KEYS);

        struct answer absent = subject_check(subject, FIRST_ABSENT, SLAB_KEYS);
        assert_int_equal(absent.outcome, JOB_SIEVED);
        assert_in_range(absent.n_set, plan.passed_share * SLAB_KEYS * 0.7,
                        plan.passed_share * SLAB_KEYS * 1.3);
        if (cases[i].spec.kind == FILTER_CUCKOO) {
            subject_delete(subject, 0, N_MEMBERS / 2);
            assert_in_range(subject_check(subject, 0, N_MEMBERS / 2).n_set, 0, N_MEMBERS / 50);
            assert_int_equal(subject_check(subject, N_MEMBERS / 2, 9999).n_set, 9999);
        }
        subject_free(subject);
        rig_close(gpu);
    }
}

static void expect(struct subject *subject, enum gpu_placement placement, uint32_t n_members)
{
    gpu_settle(subject->placed);
    assert_int_equal(gpu_placement(subject->placed), placement);
    uint32_t n_keys = (uint32_t)min_u64(n_members, 4000);
    assert_int_equal(subject_check(subject, n_members - n_keys, 2 * n_keys).outcome,
                     placement == PLACEMENT_CPU     ? JOB_UNANSWERED
                     : placement == PLACEMENT_SIEVE ? JOB_SIEVED
                                                    : JOB_ANSWERED);
    subject_check(subject, 0, n_keys);
    struct gpu_stats stats = rig_stats(subject->gpu);
    assert_true(stats.card_used_bytes <= stats.card_limit_bytes);
}

TEST(filters_share_the_card_as_they_come_and_go)
{
    struct filter_spec spec = rig_cuckoo(N_MEMBERS, 16);
    struct gpu *gpu = rig_open(GPU_MEMORY_MIRROR, rig_table_bytes(spec) * 11 / 10);
    struct subject *first = subject_new(gpu, spec, N_MEMBERS);
    expect(first, PLACEMENT_MIRROR, N_MEMBERS);
    struct subject *second = subject_new(gpu, spec, N_MEMBERS);
    struct subject *third = subject_new(gpu, spec, N_MEMBERS);
    expect(first, PLACEMENT_SIEVE, N_MEMBERS);
    expect(second, PLACEMENT_SIEVE, N_MEMBERS);
    expect(third, PLACEMENT_CPU, N_MEMBERS);
    assert_int_equal(gpu_card_bytes(third->placed), 0);

    subject_free(first);
    expect(third, PLACEMENT_SIEVE, N_MEMBERS);
    subject_free(second);
    expect(third, PLACEMENT_MIRROR, N_MEMBERS);
    subject_free(third);
    rig_close(gpu);
}

TEST(a_static_sieve_takes_the_room_that_others_leave)
{
    struct filter_spec spec = rig_static(70000, 1e-6);
    uint64_t card_bytes = rig_table_bytes(spec) * 4 / 10;
    struct gpu *gpu = rig_open(GPU_MEMORY_MIRROR, card_bytes);
    struct subject *sieved = subject_new(gpu, spec, spec.capacity);
    expect(sieved, PLACEMENT_SIEVE, spec.capacity);
    uint64_t alone_bytes = gpu_card_bytes(sieved->placed);
    assert_int_equal(alone_bytes, plan_at(spec, 40).card_bytes);
    assert_in_range(subject_check(sieved, FIRST_ABSENT, SLAB_KEYS).n_set, 100, 250);

    struct subject *tiny = subject_new(gpu, rig_bloom(100, 0.1), 100);
    expect(tiny, PLACEMENT_MIRROR, 100);
    assert_int_equal(gpu_card_bytes(sieved->placed), alone_bytes);
    struct subject *other = subject_new(gpu, rig_bloom(12000, 1e-3), 12000);
    expect(other, PLACEMENT_MIRROR, 12000);
    expect(sieved, PLACEMENT_SIEVE, spec.capacity);
    assert_in_range(rig_stats(gpu).card_used_bytes, card_bytes * 9 / 10, card_bytes);

    subject_free(other);
    subject_free(tiny);
    expect(sieved, PLACEMENT_SIEVE, spec.capacity);
    assert_in_range(gpu_card_bytes(sieved->placed), card_bytes * 9 / 10, card_bytes);
    subject_free(sieved);
    rig_close(gpu);
    assert_true(plan_at(rig_static(UINT64_C(50000000000), 1e-6), 40).passed_share < 0.0045);
    assert_int_equal(plan_at(spec, 10).placement, PLACEMENT_CPU);
}

TEST(a_growing_filter_goes_from_whole_to_sieve_to_cpu)
{
    struct filter_spec specs[] = {rig_bloom(500, 1e-4), rig_cuckoo(500, 32)};
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        FOR_EACH_MEMORY (memory) {
            specs[i].expansion = 2;
            struct gpu *gpu = rig_open(memory, 100 * KiB);
            struct subject *subject = subject_new(gpu, specs[i], 0);
            unsigned seen = 0;
            for (uint32_t n_added = 0, n_keys = 400; n_added < 300000; n_keys = n_added) {
                subject_add(subject, n_added, n_keys);
                n_added += n_keys;
                gpu_settle(subject->placed);
                seen |= 1U << gpu_placement(subject->placed);
                expect(subject, gpu_placement(subject->placed), n_added);
            }
            unsigned expected = 1U << rig_placement(memory);
            if (memory != GPU_MEMORY_PINNED)
                expected |= 1U << PLACEMENT_SIEVE | 1U << PLACEMENT_CPU;
            assert_int_equal(seen, expected);
            subject_free(subject);
            rig_close(gpu);
        }
    }
}

TEST(the_card_forgets_with_the_window)
{
    FOR_EACH_MEMORY (memory) {
        struct filter_spec spec = rig_bloom(8000, 1e-4);
        spec.window_ms = 8000;
        struct gpu *gpu = rig_open(memory, 0);
        struct subject *subject = subject_new(gpu, spec, 0);
        for (uint32_t second = 0; second < 24; second++) {
            subject_advance(subject, 1000000 + second * 1000);
            subject_add(subject, second * 500, 500);
            expect(subject, rig_placement(memory), (second + 1) * 500);
        }
        assert_in_range(subject_check(subject, 0, 2000).n_set, 0, 5);
        subject_free(subject);
        rig_close(gpu);
    }
}

TEST(small_filters_stay_off_the_card_until_they_grow)
{
    struct gpu *gpu;
    assert_ok(gpu_open(&(struct gpu_options){.min_filter_bytes = 16 * KiB}, &gpu));
    struct filter_spec spec = rig_bloom(100, 1e-3);
    spec.expansion = 2;
    static struct subject *subjects[2000];
    for (size_t i = 0; i < COUNT_OF(subjects); i++)
        subjects[i] = subject_new(gpu, spec, 10);
    expect(subjects[7], PLACEMENT_CPU, 10);
    assert_int_equal(rig_stats(gpu).card_used_bytes, 0);

    subject_add(subjects[7], 10, 10000);
    expect(subjects[7], PLACEMENT_MIRROR, 10010);
    assert_int_equal(rig_stats(gpu).card_used_bytes, gpu_card_bytes(subjects[7]->placed));
    for (size_t i = 0; i < COUNT_OF(subjects); i++)
        subject_free(subjects[i]);
    rig_close(gpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_filter_larger_than_the_card_plans_a_sieve),
        cmocka_unit_test(grants_fit_and_stand_while_nothing_changes),
        cmocka_unit_test(a_sieve_passes_its_keys_and_the_planned_share_of_others),
        cmocka_unit_test(filters_share_the_card_as_they_come_and_go),
        cmocka_unit_test(a_static_sieve_takes_the_room_that_others_leave),
        cmocka_unit_test(a_growing_filter_goes_from_whole_to_sieve_to_cpu),
        cmocka_unit_test(the_card_forgets_with_the_window),
        cmocka_unit_test(small_filters_stay_off_the_card_until_they_grow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
