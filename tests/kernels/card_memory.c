/* card_memory.c: see card_memory.h. */
#include "card_memory.h"

#include <assert.h>
#include <stdlib.h>

#include "base/bytes.h"

enum { RUBBISH = 0xA5, GUARD_BYTES = 4096 };

cudaStream_t stream;

static void *copies[4096];
static size_t n_copies;

int open_stream(void **state)
{
    (void)state;
    return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) != cudaSuccess;
}

int close_stream(void **state)
{
    (void)state;
    while (n_copies > 0)
        assert_cuda(cudaFree(copies[--n_copies]));
    return cudaStreamDestroy(stream) != cudaSuccess;
}

static void copy(void *to, const void *from, size_t size_bytes)
{
    assert_cuda(cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault, stream));
    assert_cuda(cudaStreamSynchronize(stream));
}

void *to_card(const void *host, size_t size_bytes)
{
    assert(n_copies < COUNT_OF(copies));
    assert_cuda(cudaMalloc(&copies[n_copies], size_bytes));
    copy(copies[n_copies], host, size_bytes);
    return copies[n_copies++];
}

void *card_results(size_t size_bytes)
{
    void *host = test_malloc(size_bytes + GUARD_BYTES);
    void *card = to_card(memset(host, RUBBISH, size_bytes + GUARD_BYTES), size_bytes + GUARD_BYTES);
    test_free(host);
    return card;
}

void assert_card_holds(const void *card, const void *expected, size_t size_bytes)
{
    uint8_t *found = test_malloc(size_bytes);
    const uint8_t *wanted = expected;
    copy(found, card, size_bytes);
    for (size_t i = 0; i < size_bytes; i++)
        if (found[i] != wanted[i])
            fail_msg("wrong answer: byte %zu of %zu is %#x, not %#x", i, size_bytes, found[i],
                     wanted[i]);
    test_free(found);
}

void assert_results(const void *card, const void *expected, size_t size_bytes)
{
    uint8_t guard[GUARD_BYTES];
    assert_card_holds(card, expected, size_bytes);
    assert_card_holds((const char *)card + size_bytes, memset(guard, RUBBISH, sizeof guard),
                      sizeof guard);
}
