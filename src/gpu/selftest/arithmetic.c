/* arithmetic.c: sums and products of random arrays, on the card and on the CPU. */
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

#include "base/clock.h"
#include "base/random.h"
#include "gpu/selftest/run.h"

/* Sizes that are no multiple of a block or a tile, but for the first. */
static const struct problem problems[] = {
    {.operation = ADD_FLOATS, .n_rows = 1, .n_columns = 1 << 25},
    {.operation = ADD_FLOATS, .n_rows = 1, .n_columns = 1000003},
    {.operation = ADD_INTEGERS, .n_rows = 1, .n_columns = 5000011},
    {.operation = ADD_INTEGERS, .n_rows = 1, .n_columns = 1},
    {.operation = ADD_MATRICES, .n_rows = 1021, .n_columns = 2053},
    {.operation = MULTIPLY_MATRICES, .n_rows = 257, .n_inner = 331, .n_columns = 419},
};

static void name_problem(const struct problem *problem, char *name, size_t size)
{
    unsigned n_rows = problem->n_rows, n_columns = problem->n_columns;
    if (problem->operation == MULTIPLY_MATRICES)
        snprintf(name, size, "matrix multiply, %u x %u x %u", n_rows, problem->n_inner, n_columns);
    else if (problem->operation == ADD_MATRICES)
        snprintf(name, size, "matrix add, %u x %u", n_rows, n_columns);
    else if (problem->operation == ADD_FLOATS)
        snprintf(name, size, "vector add, %u floats", n_columns);
    else
        snprintf(name, size, "integer add, %u values", n_columns);
}

static uint64_t size_problem(struct problem *problem)
{
    bool product = problem->operation == MULTIPLY_MATRICES;
    problem->result_bytes = sizeof(float) * problem->n_rows * problem->n_columns;
    problem->a_bytes =
        product ? sizeof(float) * problem->n_rows * problem->n_inner : problem->result_bytes;
    problem->b_bytes =
        product ? sizeof(float) * problem->n_inner * problem->n_columns : problem->result_bytes;
    return problem->a_bytes + problem->b_bytes + problem->result_bytes;
}

/* Floats are whole numbers from -128 to 127, so that every sum is exact in any order. */
static void fill(void *array, size_t size_bytes, enum operation operation, uint64_t *seed)
{
    for (size_t i = 0; i < size_bytes / sizeof(float); i++) {
        if (operation == ADD_INTEGERS)
            ((uint32_t *)array)[i] = (uint32_t)random_next(seed);
        else
            ((float *)array)[i] = (float)((int)random_below(seed, 256) - 128);
    }
}

static void solve_on_cpu(const struct problem *problem, void *result)
{
    const float *a = problem->a, *b = problem->b;
    float *out = result;
    size_t n = problem->result_bytes / sizeof(float), n_columns = problem->n_columns;
    if (problem->operation == ADD_INTEGERS) {
        for (size_t i = 0; i < n; i++)
            ((uint32_t *)result)[i] =
                ((const uint32_t *)problem->a)[i] + ((const uint32_t *)problem->b)[i];
    } else if (problem->operation == MULTIPLY_MATRICES) {
        for (size_t i = 0; i < n; i++) {
            out[i] = 0;
            for (size_t k = 0; k < problem->n_inner; k++)
                out[i] +=
                    a[i / n_columns * problem->n_inner + k] * b[k * n_columns + i % n_columns];
        }
    } else {
        for (size_t i = 0; i < n; i++)
            out[i] = a[i] + b[i];
    }
}

static enum status check(struct gpu *gpu, struct problem *problem, uint64_t *seed,
                         struct timings *timings)
{
    /* The card's result replaces `a`. */
    void *a = malloc(max_u64(problem->a_bytes, problem->result_bytes));
    void *b = malloc(problem->b_bytes), *expected = malloc(problem->result_bytes);
    enum status status = a && b && expected ? STATUS_OK : fail_no_memory();
    if (status == STATUS_OK) {
        fill(a, problem->a_bytes, problem->operation, seed);
        fill(b, problem->b_bytes, problem->operation, seed);
        problem->a = a;
        problem->b = b;
        memset(expected, 0xFF, problem->result_bytes); /* keeps page faults out of the time */
        uint64_t start_ns = clock_monotonic_ns();
        solve_on_cpu(problem, expected);
        timings->cpu_ns = clock_monotonic_ns() - start_ns;
        status = selftest_solve(gpu, problem, a, &timings->gpu_ns);
    }
    if (status == STATUS_OK && memcmp(a, expected, problem->result_bytes) != 0)
        status = fail_with(STATUS_GPU, "the card's result differs from the CPU's");
    free(a);
    free(b);
    free(expected);
    return status;
}

/* A daemon may be serving from the rest. The host may need two sets of the arrays. */
static uint64_t room_bytes(struct gpu *gpu)
{
    struct gpu_stats stats;
    gpu_stats(gpu, &stats);
    return min_u64(stats.card_limit_bytes / 2,
                   min_u64(uv_get_free_memory() / 2, budget_machine_bytes() / 16));
}

void selftest_arithmetic(struct selftest *test)
{
    for (size_t i = 0; i < COUNT_OF(problems); i++) {
        struct problem problem = problems[i];
        struct timings timings = {0};
        struct gpu *gpu = NULL;
        enum status status = selftest_open(test, 0, &gpu);
        if (status == STATUS_OK) {
            uint64_t limit_bytes = room_bytes(gpu);
            while (size_problem(&problem) > limit_bytes && problem.n_columns > 1)
                problem.n_columns /= 2;
            status = check(gpu, &problem, &test->seed, &timings);
            gpu_close(gpu);
        }
        char name[64];
        name_problem(&problem, name, sizeof name);
        selftest_record(test, name, status, timings);
    }
}
