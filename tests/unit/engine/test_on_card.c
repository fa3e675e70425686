/* test_on_card.c: the public lookup of keys in card memory, on a caller's streams. */
#include "support.h"

#include <sys/wait.h>
#include <unistd.h>

#include "library/handles.h"
#include "runtime.h"

#undef assert_ok
#define assert_ok(call) assert_int_equal(call, FILTERD_OK)

enum { N_KEYS = 3001 };

/* Keys [0, N_KEYS), and room for their answers, at an odd address. */
struct caller {
    cudaStream_t stream;
    char *keys;
    uint8_t *present;
};

static struct filterd_engine *engine;
static uint64_t numbers[40000];
static _Atomic bool is_stalled;

static struct caller caller_new(void)
{
    struct caller caller;
    cudaStreamCreateWithFlags(&caller.stream, cudaStreamNonBlocking);
    cudaMalloc((void **)&caller.keys, 9 * N_KEYS + 3);
    caller.present = (uint8_t *)caller.keys + 8 * N_KEYS + 3;
    cudaMemcpyAsync(caller.keys, numbers, 8 * N_KEYS, cudaMemcpyDefault, caller.stream);
    return caller;
}

static void caller_free(struct caller caller)
{
    cudaFree(caller.keys);
    cudaStreamDestroy(caller.stream);
}

static void wait_while_stalled(void *unused __attribute__((unused)))
{
    wait_until(!is_stalled);
}

static void stall(struct caller caller)
{
    is_stalled = true;
    standin_enqueue(caller.stream, wait_while_stalled, NULL, 0);
}

static enum filterd_status ask(struct filterd_filter *filter, struct caller caller)
{
    struct filterd_keys keys = filterd_keys_width(caller.keys, 8, N_KEYS);
    return filterd_filter_query_on_card(filter, &keys, caller.present, caller.stream);
}

/* Whether exactly the first `n_keys` were found. */
static bool found_only(struct caller caller, size_t n_keys)
{
    uint8_t present[N_KEYS];
    cudaMemcpyAsync(present, caller.present, N_KEYS, cudaMemcpyDefault, caller.stream);
    bool is_right = cudaStreamSynchronize(caller.stream) == cudaSuccess;
    for (size_t i = 0; i < N_KEYS; i++)
        is_right &= present[i] == (i < n_keys);
    return is_right;
}

static void add(struct filterd_filter *filter, size_t first, size_t n_keys)
{
    struct filterd_keys keys = filterd_keys_width(numbers + first, 8, n_keys);
    check(filterd_filter_add(filter, &keys, NULL, NULL) == FILTERD_OK);
}

static struct filterd_filter *begin(struct filterd_engine_options options, enum filterd_kind kind,
                                    uint64_t capacity)
{
    struct filterd_filter *filter;
    struct filterd_filter_spec spec = {kind, FILTERD_KEY_INT, capacity, .error_rate = EXACT_RATE};
    run_of(numbers, 0, COUNT_OF(numbers));
    standin_reset();
    assert_ok(filterd_engine_open(&options, &engine));
    assert_ok(filterd_filter_create(engine, &spec, &filter));
    add(filter, 0, 1000);
    return filter;
}

static void end(struct filterd_filter *filter)
{
    filterd_filter_close(filter);
    filterd_engine_close(engine);
    assert_int_equal(standin_counts().n_held, 0);
}

static const struct filterd_engine_options on_gpu = {.processor = FILTERD_USE_GPU};

TEST(every_placement_answers_keys_and_digests_alike)
{
    const struct {
        const char *placement;
        struct filterd_engine_options options;
    } cases[] = {{"cpu", {.processor = FILTERD_USE_CPU}},
                 {"mirror", on_gpu},
                 {"managed", {FILTERD_USE_GPU, .memory = FILTERD_MANAGED}},
                 {"pinned", {FILTERD_USE_GPU, .memory = FILTERD_PINNED}},
                 {"sieve", {FILTERD_USE_GPU, .gpu_memory_bytes = 12000}}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        struct filterd_filter *filter = begin(cases[i / 2].options, i % 2, 5000);
        struct filterd_filter_info info;
        struct caller caller = caller_new();
        filterd_filter_get_info(filter, &info);
        assert_string_equal(info.placement, cases[i / 2].placement);
        assert_ok(ask(filter, caller));
        assert_true(found_only(caller, 1000));

        add(filter, 1000, 7);
        keys_digest_words(numbers, N_KEYS);
        for (size_t offset = 0; offset < 2; offset++) {
            struct filterd_keys keys = filterd_keys_digests((void *)(caller.keys + offset), N_KEYS);
            cudaMemcpyAsync(caller.keys + offset, numbers, 8 * N_KEYS, cudaMemcpyDefault,
                            caller.stream);
            assert_ok(filterd_filter_query_on_card(filter, &keys, caller.present, caller.stream));
            assert_true(found_only(caller, 1007));
        }
        caller_free(caller);
        end(filter);
    }
}

TEST(a_stalled_stream_stops_nobody_and_gets_the_answers_of_its_call)
{
    for (int kind = FILTERD_BLOOM; kind <= FILTERD_CUCKOO; kind++) {
        struct filterd_filter *filter = begin(on_gpu, kind, 4000);
        struct caller stalled = caller_new(), other = caller_new();
        stall(stalled);
        assert_ok(ask(filter, stalled));

        uint8_t bits[N_KEYS / 8 + 1];
        struct filterd_keys keys = filterd_keys_width(numbers, 8, N_KEYS);
        for (size_t n_keys = 2000; n_keys <= 3000; n_keys += 1000) { /* a patch, and then growth */
            add(filter, n_keys - 1000, 1000);
            assert_ok(filterd_filter_query(filter, &keys, bits));
            assert_int_equal(bitmap_count(bits, 0, N_KEYS), n_keys);
            assert_ok(ask(filter, other));
            assert_true(found_only(other, n_keys));
            add(filter, 10 * n_keys, 9000);
        }
        filterd_filter_close(filter);
        assert_int_equal(cudaStreamQuery(stalled.stream), cudaErrorNotReady);
        is_stalled = false;
        assert_true(found_only(stalled, 1000));
        caller_free(stalled);
        caller_free(other);
        end(NULL);
    }
}

TEST(a_stalled_stream_does_not_make_the_calls_of_others_pile_up)
{
    struct filterd_filter *filter = begin(on_gpu, FILTERD_BLOOM, 4000);
    struct caller stalled = caller_new(), other = caller_new();
    stall(stalled);
    assert_ok(ask(filter, stalled));
    uint64_t n_held = standin_counts().n_held;
    for (int i = 0; i < 40; i++) {
        assert_ok(ask(filter, other));
        assert_true(found_only(other, 1000));
    }
    uint64_t n_piled = standin_counts().n_held - n_held;
    is_stalled = false;
    caller_free(stalled);
    caller_free(other);
    end(filter);
    assert_in_range(n_piled, 0, 2);
}

TEST(a_small_filter_is_placed_once_it_is_asked_on_the_card)
{
    struct filterd_filter *filter = begin((struct filterd_engine_options){0}, FILTERD_BLOOM, 5000);
    struct caller caller = caller_new();
    assert_ok(ask(filter, caller));
    assert_true(found_only(caller, 1000));
    gpu_settle(entry_gpu_filter(filter->entry));
    stall(caller);
    assert_ok(ask(filter, caller));
    assert_int_equal(cudaStreamQuery(caller.stream), cudaErrorNotReady);
    is_stalled = false;
    assert_true(found_only(caller, 1000));
    caller_free(caller);
    end(filter);
}

struct race {
    struct filterd_filter *filter;
    struct caller callers[4];
    _Atomic size_t n_added; /* of the callers' keys */
    _Atomic bool is_over;
};

static void write_all(struct worker *worker)
{
    struct race *race = worker->shared;
    for (size_t first = 1000; first < 3000; first += 20) {
        add(race->filter, first, 20);
        race->n_added = first + 20;
        add(race->filter, 4 * first, 80);
        usleep(300);
    }
    race->is_over = true;
}

static void ask_all(struct worker *worker)
{
    struct race *race = worker->shared;
    struct caller caller = race->callers[worker->index];
    uint8_t present[N_KEYS];
    while (!race->is_over) {
        size_t n_added = race->n_added;
        check(ask(race->filter, caller) == FILTERD_OK);
        cudaMemcpyAsync(present, caller.present, N_KEYS, cudaMemcpyDefault, caller.stream);
        cudaStreamSynchronize(caller.stream);
        check(!memchr(present, 0, n_added));
    }
}

/* ThreadSanitizer also sees any patch that overlaps a caller's kernel. */
TEST(a_key_added_before_the_call_is_found_through_cuckoo_moves_and_growth)
{
    struct race race = {begin(on_gpu, FILTERD_CUCKOO, 8000), .n_added = 1000};
    for (size_t i = 0; i < COUNT_OF(race.callers); i++)
        race.callers[i] = caller_new();
    run_roles(engine->engine, &race, (role_fn *[]){write_all, ask_all, ask_all, ask_all}, 4);
    for (size_t i = 0; i < COUNT_OF(race.callers); i++)
        caller_free(race.callers[i]);
    end(race.filter);
}

TEST(another_cards_keys_are_answered_and_the_callers_device_stays)
{
    cudaSetDevice(STANDIN_OTHER_DEVICE);
    struct filterd_filter *filter = begin(on_gpu, FILTERD_BLOOM, 5000);
    struct caller far = caller_new();
    assert_int_equal(standin_device(), STANDIN_OTHER_DEVICE);
    cudaSetDevice(0);
    struct caller near = caller_new();
    struct filterd_keys keys = filterd_keys_width(far.keys, 8, 100);
    assert_int_equal(filterd_filter_query_on_card(filter, &keys, near.present, near.stream),
                     FILTERD_INVALID);
    assert_ok(ask(filter, far));
    assert_true(found_only(far, 1000));
    assert_int_equal(standin_device(), 0);
    cudaSetDevice(STANDIN_OTHER_DEVICE);
    assert_ok(ask(filter, near));
    assert_true(found_only(near, 1000));
    caller_free(near);
    caller_free(far);
    end(filter);
    assert_int_equal(standin_device(), STANDIN_OTHER_DEVICE);
    cudaSetDevice(0);
}

TEST(what_would_crash_or_go_stale_is_refused)
{
    struct filterd_filter *filter = begin(on_gpu, FILTERD_BLOOM, 5000);
    struct caller caller = caller_new();
    struct filterd_keys misfits[] = {
        filterd_keys_width(numbers, 8, 1), filterd_keys_width(caller.keys, 4, 1),
        filterd_keys_width(caller.keys, 0, 1), filterd_keys_texts((void *)caller.keys, 1)};
    for (size_t i = 0; i < COUNT_OF(misfits); i++)
        assert_int_equal(
            filterd_filter_query_on_card(filter, &misfits[i], caller.present, caller.stream),
            FILTERD_INVALID);
    struct filterd_keys none = filterd_keys_width(NULL, 8, 0);
    assert_ok(filterd_filter_query_on_card(filter, &none, NULL, NULL));
    standin_capture(caller.stream, true);
    assert_int_equal(ask(filter, caller), FILTERD_INVALID);
    assert_non_null(strstr(filterd_error_message(), "graph"));
    standin_capture(caller.stream, false);

    int outcome;
    pid_t child = fork();
    if (child == 0)
        _exit(ask(filter, caller));
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_int_equal(WEXITSTATUS(outcome), FILTERD_GPU);
    caller_free(caller);
    end(filter);
}

/* A passing error of ours leaves the caller's context sound, and the host answers. */
TEST(a_failed_call_gives_an_error_or_the_right_answers)
{
    bool any_failed = true;
    for (unsigned i = 0; any_failed; i++) {
        struct filterd_filter *filter = begin(on_gpu, FILTERD_CUCKOO, 4000);
        struct caller caller = caller_new();
        standin_fail_call(1 + i / 2, i % 2);
        enum filterd_status status = ask(filter, caller);
        any_failed = standin_call_failed();
        standin_fail_call(UINT32_MAX, false);
        if (!standin.faulted) {
            assert_true(status == FILTERD_GPU || found_only(caller, 1000));
            assert_ok(ask(filter, caller));
            assert_true(found_only(caller, 1000));
        } else {
            assert_int_equal(ask(filter, caller), FILTERD_GPU);
        }
        caller_free(caller);
        end(filter);
    }
}

TEST(pinned_keys_are_answered_whichever_call_fails)
{
    bool any_failed = true;
    for (unsigned i = 0; any_failed; i++) {
        struct filterd_filter *filter = begin(on_gpu, FILTERD_BLOOM, 4000);
        uint8_t bits[sizeof numbers / 64];
        void *words;
        standin_fail_call(1 + i / 2, i % 2);
        assert_ok(filterd_pinned_alloc(engine, sizeof numbers, &words));
        struct filterd_keys keys =
            filterd_keys_width(memcpy(words, numbers, sizeof numbers), 8, COUNT_OF(numbers));
        for (int round = 0; round < 2; round++) {
            assert_ok(filterd_filter_query(filter, &keys, bits));
            assert_int_equal(bitmap_count(bits, 0, 1000), 1000);
            assert_int_equal(bitmap_count(bits, 0, keys.n_keys), 1000);
        }
        any_failed = standin_call_failed();
        filterd_pinned_free(words);
        end(filter);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_placement_answers_keys_and_digests_alike),
        cmocka_unit_test(a_stalled_stream_stops_nobody_and_gets_the_answers_of_its_call),
        cmocka_unit_test(a_stalled_stream_does_not_make_the_calls_of_others_pile_up),
        cmocka_unit_test(a_small_filter_is_placed_once_it_is_asked_on_the_card),
        cmocka_unit_test(a_key_added_before_the_call_is_found_through_cuckoo_moves_and_growth),
        cmocka_unit_test(another_cards_keys_are_answered_and_the_callers_device_stays),
        cmocka_unit_test(what_would_crash_or_go_stale_is_refused),
        cmocka_unit_test(a_failed_call_gives_an_error_or_the_right_answers),
        cmocka_unit_test(pinned_keys_are_answered_whichever_call_fails),
    };
    cudaSetDevice(0);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
