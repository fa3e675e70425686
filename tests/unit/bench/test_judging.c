/* The load generator notices every wrong bit, and its percentiles are right. */
#include "tests/unit/unit.h"

#include "base/bitmap.h"
#include "bench/answers.h"
#include "bench/stage.h"
#include "bench/tally.h"

enum { N_KEYS = 300 };

static const sig_atomic_t not_interrupted;
static const struct bench_setup setup = {.max_memory_bytes = GiB, .interrupted = &not_interrupted};
static struct stage stage = {.setup = &setup};

static int prepare(void **state __attribute__((unused)))
{
    struct cell cell;
    assert_ok(cell_defaults(64 * KiB, &cell));
    cell.batch_keys = N_KEYS;
    cell.present_share = 0.5;
    assert_ok(stage_prepare(&stage, &cell, 0));
    return 0;
}

static int clear(void **state __attribute__((unused)))
{
    return stage_clear(&stage) != STATUS_OK;
}

static void make(struct workload *workload, enum cell_op op, enum checking checking)
{
    *workload = (struct workload){.cell = stage.cell,
                                  .target = &stage.target,
                                  .range = synthetic_members(SHAPE_8_BYTES, stage.plan.n_members),
                                  .n_distinct_keys = N_KEYS,
                                  .checking = checking};
    workload->cell.op = op;
    assert_ok(workload_make(workload));
}

static enum status answer(struct workload *workload, const void *bytes, size_t size)
{
    struct filterd_reply reply = {FILTERD_REPLY_STRING, .size = size, .text = bytes};
    enum status status = answers_take_reply(workload, workload->batches, &reply, NULL);
    return status == STATUS_OK ? answers_conclude(workload) : status;
}

TEST(any_flipped_bit_is_a_wrong_answer)
{
    for (enum checking checking = CHECK_EXACT; checking <= CHECK_AT_LEAST; checking++) {
        for (size_t i = 0; i < N_KEYS; i++) {
            struct workload workload;
            uint8_t bitmap[N_KEYS / 8 + 1];
            make(&workload, OP_LOOKUP, checking);
            workload_ask_cpu(&workload, 0, bitmap);
            assert_ok(answer(&workload, bitmap, sizeof bitmap));
            assert_fails(answer(&workload, bitmap, sizeof bitmap - 1), STATUS_DAMAGED, "bitmap");

            bool was_present = bitmap_get(bitmap, i);
            bitmap_put(bitmap, i, !was_present);
            assert_fails(answer(&workload, bitmap, sizeof bitmap), STATUS_DAMAGED,
                         was_present ? "reported absent" : "reported present");
            workload_free(&workload);
        }
    }
}

TEST(a_member_that_the_cpu_lacks_too_is_still_missed)
{
    struct workload workload = {.cell = stage.cell,
                                .target = &stage.target,
                                .range = {SYNTHETIC_FIRST_ADDED, 1000},
                                .n_distinct_keys = N_KEYS,
                                .checking = CHECK_EXACT};
    uint8_t bitmap[N_KEYS / 8 + 1];
    assert_ok(workload_make(&workload));
    workload_ask_cpu(&workload, 0, bitmap);
    assert_fails(answer(&workload, bitmap, sizeof bitmap), STATUS_DAMAGED, "reported absent");
    workload_free(&workload);
}

TEST(groups_must_have_the_cpus_hits)
{
    struct workload workload;
    make(&workload, OP_GROUPS, CHECK_EXACT);
    uint32_t hits[3] = {0};
    for (size_t i = 0; i < N_KEYS; i++)
        hits[i / KEYS_A_GROUP] += bitmap_get(workload.batches->expected, i);
    assert_ok(answer(&workload, hits, sizeof hits));
    hits[2]++;
    assert_fails(answer(&workload, hits, sizeof hits), STATUS_DAMAGED, "hits");
    hits[2] -= 2;
    assert_fails(answer(&workload, hits, sizeof hits), STATUS_DAMAGED, "hits");
    workload_free(&workload);
}

/* Answers for one group that is a copy of a popular one, or else new. */
static enum status judge_verdicts(bool is_copy, const uint32_t *hits, const char *added)
{
    struct workload workload;
    make(&workload, OP_ADD_GROUPS, CHECK_AT_LEAST);
    workload.copied_share = is_copy;
    workload.range.n_keys = KEYS_A_GROUP;
    assert_true(workload_claim(&workload, 0, workload.batches));
    enum status status = STATUS_OK;
    for (size_t i = 0; added[i] && status == STATUS_OK; i++) {
        struct filterd_reply items[] = {
            {FILTERD_REPLY_STRING, .size = 1, .text = added[i] == 'y' ? "\1" : ""},
            {FILTERD_REPLY_STRING, .size = sizeof *hits, .text = (const char *)&hits[i]}};
        struct filterd_reply reply = {FILTERD_REPLY_ARRAY, .size = 2, .items = items};
        status = answers_take_reply(&workload, workload.batches, &reply, NULL);
    }
    status = status == STATUS_OK ? answers_conclude(&workload) : status;
    workload_free(&workload);
    return status;
}

TEST(of_the_copies_of_a_group_exactly_one_is_added)
{
    assert_ok(judge_verdicts(false, (uint32_t[]){0}, "y"));
    assert_ok(judge_verdicts(true, (uint32_t[]){128, 0, 128}, "nyn"));
    assert_fails(judge_verdicts(false, (uint32_t[]){0}, "n"), STATUS_DAMAGED, "0 hits was refused");
    assert_fails(judge_verdicts(false, (uint32_t[]){128}, "n"), STATUS_DAMAGED, "new group");
    assert_fails(judge_verdicts(true, (uint32_t[]){0, 0}, "yy"), STATUS_DAMAGED, "only 0 hits");
    assert_fails(judge_verdicts(true, (uint32_t[]){0, 127}, "yn"), STATUS_DAMAGED, "only 127");
    assert_fails(judge_verdicts(true, (uint32_t[]){128}, "n"), STATUS_DAMAGED, "every copy");
}

TEST(a_delete_must_find_every_member)
{
    struct workload workload;
    uint8_t bitmap[N_KEYS / 8 + 1];
    make(&workload, OP_DELETE, CHECK_AT_LEAST);
    memset(bitmap, 0xff, sizeof bitmap);
    assert_ok(answer(&workload, bitmap, sizeof bitmap));
    bitmap_put(bitmap, N_KEYS - 1, false);
    assert_fails(answer(&workload, bitmap, sizeof bitmap), STATUS_DAMAGED, "delete");
    workload_free(&workload);
}

TEST(percentiles_are_within_one_percent)
{
    static struct tally tally;
    for (uint64_t step_ns = 3; step_ns < UINT64_C(1) << 50; step_ns *= 7) {
        memset(&tally, 0, sizeof tally);
        for (uint64_t i = 1000; i > 0; i--)
            tally_request(&tally, 1, i * step_ns);
        assert_float_equal(tally_latency_us(&tally, 0.5) / (double)step_ns, 0.5, 0.005);
        assert_float_equal(tally_latency_us(&tally, 0.99) / (double)step_ns, 0.99, 0.0099);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_flipped_bit_is_a_wrong_answer),
        cmocka_unit_test(a_member_that_the_cpu_lacks_too_is_still_missed),
        cmocka_unit_test(groups_must_have_the_cpus_hits),
        cmocka_unit_test(of_the_copies_of_a_group_exactly_one_is_added),
        cmocka_unit_test(a_delete_must_find_every_member),
        cmocka_unit_test(percentiles_are_within_one_percent),
    };
    return cmocka_run_group_tests(tests, prepare, clear);
}
