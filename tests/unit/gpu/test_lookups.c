/* test_lookups.c: the launcher and the kernels give the CPU's answers, before and after writes. */
#include <semaphore.h>

#include "gpu/measure.h"
#include "rig.h"

enum { N_MEMBERS = 6000, N_SHAPES = 10 };

static struct filter_spec shape(size_t index)
{
    struct filter_spec specs[N_SHAPES] = {
        rig_bloom(N_MEMBERS, 1e-1),      rig_bloom(N_MEMBERS, 1e-4),    rig_bloom(N_MEMBERS, 1e-9),
        rig_cuckoo(N_MEMBERS, 8),        rig_cuckoo(N_MEMBERS, 16),     rig_cuckoo(N_MEMBERS, 32),
        rig_bloom(N_MEMBERS / 20, 1e-2), rig_cuckoo(N_MEMBERS / 20, 8), rig_static(N_MEMBERS, 0.1),
        rig_static(70000, 1e-3),
    };
    specs[6].expansion = specs[7].expansion = 2;
    return specs[index];
}

TEST(every_shape_in_every_memory)
{
    static const uint32_t sizes[] = {1, 31, 32, 33, 63, 64, 65, 511, 512, 513, 4097};
    FOR_EACH_MEMORY (memory) {
        struct gpu *gpu = rig_open(memory, 0);
        for (size_t i = 0; i < N_SHAPES; i++) {
            struct subject *subject = subject_new(gpu, shape(i), N_MEMBERS);
            assert_int_equal(gpu_placement(subject->placed), rig_placement(memory));
            for (size_t j = 0; j < COUNT_OF(sizes); j++) {
                struct answer answer = subject_check(subject, N_MEMBERS - sizes[j] / 2, sizes[j]);
                assert_int_equal(answer.outcome, JOB_ANSWERED);
            }
            assert_in_range(subject_check(subject, 0, SLAB_KEYS).n_set, N_MEMBERS, SLAB_KEYS / 3);
            subject_free(subject);
        }
        rig_close(gpu);
    }
}

static void post_done(struct gpu_slab *slab)
{
    sem_post(slab->owner);
}

TEST(many_slabs_of_many_filters_at_once)
{
    struct gpu *gpu = rig_open(GPU_MEMORY_MIRROR, 0);
    struct subject *subjects[N_SHAPES];
    for (size_t i = 0; i < N_SHAPES; i++)
        subjects[i] = subject_new(gpu, shape(i), N_MEMBERS);

    struct gpu_slab *slabs[64];
    size_t n_slabs = 0;
    sem_t done;
    sem_init(&done, 0, 0);
    for (uint64_t seed = 2; (slabs[n_slabs] = gpu_slab_take(gpu)); n_slabs++) {
        struct gpu_slab *slab = slabs[n_slabs];
        size_t n_jobs = n_slabs % 4 ? 1 + random_below(&seed, 12) : SLAB_MAX_JOBS;
        for (size_t i = 0; i < n_jobs; i++)
            subject_fill(subjects[i % N_SHAPES], slab, random_below(&seed, 2 * N_MEMBERS),
                         i == 3 ? 0 : 1 + (uint32_t)random_below(&seed, 448),
                         random_below(&seed, 2) ? JOB_WORD_KEYS : JOB_DIGESTS);
        slab->jobs[n_jobs / 2].placed = NULL;
        slab->on_done = post_done;
        slab->owner = &done;
    }
    assert_in_range(n_slabs, 16, 8 * MiB / (SLAB_KEYS * 8));
    for (size_t i = 0; i < n_slabs; i++)
        gpu_submit(gpu, slabs[i]);
    for (size_t i = 0; i < n_slabs; i++)
        sem_wait(&done);

    for (size_t i = 0; i < n_slabs; i++) {
        for (size_t j = 0; j < slabs[i]->n_jobs; j++) {
            const struct gpu_job *job = &slabs[i]->jobs[j];
            assert_int_equal(job->outcome, job->placed && j != 3 ? JOB_ANSWERED : JOB_UNANSWERED);
            subject_check_job(subjects[j % N_SHAPES], slabs[i], j);
        }
        gpu_slab_give(gpu, slabs[i]);
    }
    for (size_t i = 0; i < n_slabs; i++)
        assert_non_null(gpu_slab_take(gpu));
    assert_null(gpu_slab_take(gpu));
    for (size_t i = 0; i < N_SHAPES; i++)
        subject_free(subjects[i]);
    rig_close(gpu);
}

TEST(a_lookup_sees_the_write_before_it)
{
    FOR_EACH_MEMORY (memory) {
        struct gpu *gpu = rig_open(memory, 0);
        for (size_t i = 0; i < 6; i++) {
            struct subject *subject = subject_new(gpu, shape(i), 0);
            for (uint32_t n_added = 0, n_keys = 1; n_added + n_keys <= N_MEMBERS; n_keys *= 3) {
                subject_add(subject, n_added, n_keys);
                n_added += n_keys;
                struct answer answer = subject_check(subject, 0, n_added);
                assert_int_equal(answer.outcome, JOB_ANSWERED);
                assert_int_equal(answer.n_set, n_added);
            }
            if (shape(i).kind == FILTER_CUCKOO) {
                subject_delete(subject, 0, 1000);
                assert_in_range(subject_check(subject, 0, 1000).n_set, 0, 100);
            }
            subject_free(subject);
        }
        assert_int_equal(rig_stats(gpu).n_patched_lines > 0, memory == GPU_MEMORY_MIRROR);
        rig_close(gpu);
    }
}

TEST(a_large_backlog_is_left_to_the_placer)
{
    enum { N_KEYS = 300000 };
    struct gpu *gpu = rig_open(GPU_MEMORY_MIRROR, 0);
    /* Large enough for several threads to upload it. */
    struct subject *subject = subject_new(gpu, rig_bloom(20000000, 1e-3), 1000);
    /* First the bitmap is needed, then the whole table counts as changed. */
    for (uint64_t first = 1000, n_keys = 50000; first < N_KEYS; first += n_keys, n_keys *= 5) {
        subject_add(subject, first, n_keys);
        while (subject_check(subject, first, 20000).outcome == JOB_UNANSWERED)
            rig_nap();
        for (uint64_t i = 0; i < first + n_keys; i += 1000 * 29)
            assert_int_equal(subject_check(subject, i, 1000).n_set, 1000);
    }
    assert_int_equal(rig_stats(gpu).n_patched_lines, 0);
    subject_free(subject);
    rig_close(gpu);
}

TEST(a_locked_filter_holds_up_no_other)
{
    FOR_EACH_MEMORY (memory) {
        struct gpu *gpu = rig_open(memory, 0);
        struct subject *locked = subject_new(gpu, shape(4), 10);
        struct subject *other = subject_new(gpu, shape(1), 10);
        subject_add(locked, 10, 10);

        struct gpu_slab *slab = gpu_slab_take(gpu);
        subject_fill(locked, slab, 0, 100, JOB_WORD_KEYS);
        subject_fill(other, slab, 0, 100, JOB_WORD_KEYS);
        rwlock_write(&locked->lock);
        gpu_submit_and_wait(gpu, slab);
        rwlock_end_write(&locked->lock);
        assert_int_equal(slab->jobs[0].outcome, JOB_UNANSWERED);
        assert_int_equal(slab->jobs[1].outcome, JOB_ANSWERED);
        subject_check_job(other, slab, 1);
        gpu_slab_give(gpu, slab);

        assert_int_equal(subject_check(locked, 0, 20).outcome, JOB_ANSWERED);
        subject_free(locked);
        subject_free(other);
        rig_close(gpu);
    }
}

TEST(the_timed_kernel_gives_the_cpus_answers)
{
    enum { N_KEYS = 20001 };
    static uint64_t words[N_KEYS];
    static uint8_t bits[N_KEYS / 8 + 1], present[N_KEYS / 8 + 1];
    struct gpu *gpu = rig_open(GPU_MEMORY_MIRROR, 0);
    struct subject *subject = subject_new(gpu, shape(4), 1000);
    subject_add(subject, 1000, 1000);
    for (size_t i = 0; i < N_KEYS; i++)
        words[i] = subject->first_key + i;
    double keys_per_s = 0;
    assert_ok(gpu_measure_kernel(subject->placed, words, N_KEYS, JOB_WORD_KEYS, bits, &keys_per_s));
    assert_true(keys_per_s > 0);
    keys_digest_words(words, N_KEYS);
    filter_query(subject->filter, words, N_KEYS, present);
    assert_memory_equal(bits, present, sizeof bits);
    assert_fails(gpu_measure_random_reads(gpu, 1024 * GiB, &keys_per_s), STATUS_NO_MEMORY,
                 "memory");
    subject_free(subject);
    rig_close(gpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_shape_in_every_memory),
        cmocka_unit_test(many_slabs_of_many_filters_at_once),
        cmocka_unit_test(a_lookup_sees_the_write_before_it),
        cmocka_unit_test(a_large_backlog_is_left_to_the_placer),
        cmocka_unit_test(a_locked_filter_holds_up_no_other),
        cmocka_unit_test(the_timed_kernel_gives_the_cpus_answers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
