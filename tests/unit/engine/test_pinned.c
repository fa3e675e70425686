/* test_pinned.c: queries of keys in pinned memory. These run on a real card too. */
#include "support.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/random.h"
#include "gpu/pinning.h"
#include "library/handles.h"

#undef assert_ok
#define assert_ok(call) assert_int_equal(call, FILTERD_OK)

enum { N_KEYS = 200000, N_MANY_KEYS = (1 << 22) + 40001, N_MEMBERS = 5000 };

static struct filterd_engine *engine;
static struct filterd_filter *filter;
static uint64_t *words; /* word i is i, and every third of the first is a member */
static uint8_t bits[N_MANY_KEYS / 8 + 2];

static void add(uint64_t first_member, size_t n_keys)
{
    uint64_t members[N_MEMBERS];
    for (size_t i = 0; i < n_keys; i++)
        members[i] = 3 * (first_member + i);
    struct filterd_keys keys = filterd_keys_width(members, 8, n_keys);
    check(filterd_filter_add(filter, &keys, NULL, NULL) == FILTERD_OK);
}

static void begin(struct filterd_engine_options options, enum filterd_kind kind, size_t n_words)
{
    struct filterd_filter_spec spec = {kind, FILTERD_KEY_INT, 400000, .error_rate = EXACT_RATE};
    assert_ok(filterd_engine_open(&options, &engine));
    assert_ok(filterd_filter_create(engine, &spec, &filter));
    assert_ok(filterd_pinned_alloc(engine, n_words * sizeof *words, (void **)&words));
    run_of(words, 0, n_words);
    add(0, N_MEMBERS);
}

static void end(void)
{
    filterd_pinned_free(words);
    filterd_filter_close(filter);
    filterd_engine_close(engine);
}

/* `first` is the number of the first key. Spare bits must be clear, and the next byte untouched. */
static bool is_answered(struct filterd_keys keys, size_t first)
{
    memset(bits, 0xff, bitmap_bytes(keys.n_keys) + 1);
    bool is_right = filterd_filter_query(filter, &keys, bits) == FILTERD_OK;
    for (size_t i = 0; i < round_up(keys.n_keys, 8); i++)
        is_right &= bitmap_get(bits, i) ==
                    (i < keys.n_keys && (first + i) % 3 == 0 && first + i < 3 * N_MEMBERS);
    return is_right && bits[bitmap_bytes(keys.n_keys)] == 0xff;
}

static bool is_pinned(const void *memory, size_t size_bytes)
{
    return pinning_find(engine_gpu(engine->engine), (struct bytes){memory, size_bytes}) != NULL;
}

static const struct filterd_engine_options on_gpu = {.processor = FILTERD_USE_GPU};

TEST(every_placement_answers_any_run_and_leaves_it_unchanged)
{
    const struct {
        const char *placement;
        struct filterd_engine_options options;
    } cases[] = {{"cpu", {.processor = FILTERD_USE_CPU}},
                 {"mirror", {0}},
                 {"mirror", on_gpu},
                 {"pinned", {FILTERD_USE_GPU, .memory = FILTERD_PINNED}},
                 {"sieve", {FILTERD_USE_GPU, .gpu_memory_bytes = 1000000}}};
    uint64_t seed = 1;
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        begin(cases[i / 2].options, i % 2, N_KEYS);
        struct filterd_filter_info info;
        filterd_filter_get_info(filter, &info);
        assert_string_equal(info.placement, cases[i / 2].placement);
        for (int round = 0; round < 6; round++) {
            size_t first = random_below(&seed, 3 * N_MEMBERS);
            /* The CPU answers a last slab that has few keys. */
            size_t n_keys = round == 0 ? SLAB_KEYS + 9 : random_below(&seed, N_KEYS - first);
            if (round == 3)
                keys_digest_words(words, N_KEYS);
            assert_true(is_answered(round < 3 ? filterd_keys_width(words + first, 8, n_keys)
                                              : filterd_keys_digests(words + first, n_keys),
                                    first));
            for (size_t at = 0; round < 3 && at < N_KEYS; at++)
                assert_int_equal(words[at], at);
        }
        end();
    }
}

TEST(the_card_answers_all_of_a_long_query_and_no_slab_gets_its_keys)
{
    begin((struct filterd_engine_options){0}, FILTERD_BLOOM, N_MANY_KEYS);
    gpu_settle(entry_gpu_filter(filter->entry));
    for (size_t i = 0; i < 3 * N_MEMBERS; i++) /* so that the last step has members too */
        words[(1 << 22) + i] = i;
    struct filterd_keys keys = filterd_keys_width(words, 8, N_MANY_KEYS);
    assert_ok(filterd_filter_query(filter, &keys, bits));
    assert_int_equal(bitmap_count(bits, 0, N_MANY_KEYS), 2 * N_MEMBERS);
    assert_memory_equal(bits, bits + (1 << 22) / 8, 3 * N_MEMBERS / 8);
    assert_int_equal(engine_lookup_stats(engine->engine)->gpu.keys.sum, N_MANY_KEYS);
    struct gpu_slab *slab = gpu_slab_take(engine_gpu(engine->engine));
    assert_int_equal(slab->words[SLAB_KEYS / 2], 0);
    gpu_slab_give(engine_gpu(engine->engine), slab);
    end();
}

TEST(what_a_kernel_could_not_read_is_copied)
{
    enum { PART_BYTES = 1 << 18 };
    begin(on_gpu, FILTERD_BLOOM, N_KEYS);
    char *odd = memmove((char *)words + 1, words, 8 * (N_KEYS - 1));
    assert_true(is_answered(filterd_keys_width(odd, 8, N_KEYS - 1), 0));

    char *own = aligned_alloc(PART_BYTES, 3 * PART_BYTES);
    run_of((uint64_t *)own, 0, 3 * PART_BYTES / 8);
    assert_false(is_pinned(own, 1));
    for (int part = 0; part < 3; part += 2)
        assert_ok(cudaHostRegister(own + part * PART_BYTES, PART_BYTES, cudaHostRegisterMapped));
    assert_true(is_pinned(own + 8, PART_BYTES - 8));
    assert_false(is_pinned(own + 8, PART_BYTES));
    for (size_t n_parts = 1; n_parts <= 3; n_parts++)
        assert_true(is_answered(filterd_keys_width(own, 8, n_parts * PART_BYTES / 8), 0));
    for (int part = 0; part < 3; part += 2)
        assert_ok(cudaHostUnregister(own + part * PART_BYTES));
    assert_true(is_answered(filterd_keys_width(own, 8, PART_BYTES / 8), 0));
    free(own);
    assert_int_equal(filterd_pinned_alloc(engine, SIZE_MAX, (void **)&own), FILTERD_NO_MEMORY);
    assert_false(stats_of(&(struct access){.engine = engine->engine}).gpu.faulted);
    end();
}

static void write_all(struct worker *worker)
{
    _Atomic size_t *n_members = worker->shared;
    while (*n_members < N_KEYS / 3) {
        size_t n_keys = min_u64(1 + random_below(&worker->seed, 2000), N_KEYS / 3 - *n_members);
        add(*n_members, n_keys);
        *n_members += n_keys;
        usleep(500);
    }
}

static void ask_all(struct worker *worker)
{
    struct filterd_keys keys = filterd_keys_width(words, 8, N_KEYS);
    uint8_t present[N_KEYS / 8];
    for (size_t n_members = 0; n_members < N_KEYS / 3;) {
        n_members = *(_Atomic size_t *)worker->shared;
        check(filterd_filter_query(filter, &keys, present) == FILTERD_OK);
        for (size_t i = 0; i < n_members; i++)
            check(bitmap_get(present, 3 * i));
    }
}

TEST(a_key_added_before_the_call_is_found)
{
    for (int kind = FILTERD_BLOOM; kind <= FILTERD_CUCKOO; kind++) {
        begin(on_gpu, kind, N_KEYS);
        _Atomic size_t n_members = N_MEMBERS;
        run_roles(engine->engine, &n_members, (role_fn *[]){write_all, ask_all, ask_all}, 3);
        end();
    }
}

TEST(a_forked_child_reads_the_keys_and_the_card_sees_later_ones)
{
    begin((struct filterd_engine_options){FILTERD_USE_GPU, .memory = FILTERD_PINNED}, FILTERD_BLOOM,
          N_KEYS);
    struct filterd_keys keys = filterd_keys_width(words, 8, 20000);
    pid_t child = fork();
    if (child == 0) {
        bool is_right = is_answered(keys, 0);
        filterd_pinned_free(words);
        _exit(!is_right || filterd_pinned_alloc(engine, 0, (void **)&words) != FILTERD_OK);
    }
    run_of(words, 1, N_KEYS);
    assert_true(is_answered(keys, 1));
    int outcome;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_int_equal(outcome, 0);
    end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_placement_answers_any_run_and_leaves_it_unchanged),
        cmocka_unit_test(the_card_answers_all_of_a_long_query_and_no_slab_gets_its_keys),
        cmocka_unit_test(what_a_kernel_could_not_read_is_copied),
        cmocka_unit_test(a_key_added_before_the_call_is_found),
        cmocka_unit_test(a_forked_child_reads_the_keys_and_the_card_sees_later_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
