/* card_memory.h: a test's one stream, and its copies to and from the card, whatever plays that. */
#pragma once

#include <cuda_runtime_api.h>

#include "tests/unit/unit.h"

#define assert_cuda(call) assert_int_equal(call, cudaSuccess)

extern cudaStream_t stream;

/* For cmocka_run_group_tests(). */
int open_stream(void **state);
int close_stream(void **state);

/* The copy lasts until the stream is closed. */
void *to_card(const void *host, size_t size_bytes);

/* Room for a kernel's results, full of rubbish, with a guard after it. */
void *card_results(size_t size_bytes);

/* Each waits for the stream. The second also checks the guard. */
void assert_card_holds(const void *card, const void *expected, size_t size_bytes);
void assert_results(const void *card, const void *expected, size_t size_bytes);
