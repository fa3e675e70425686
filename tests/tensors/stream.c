/* stream.c: one stream and its memory, for fake_cupy.py to call through ctypes. */
#include "cuda_runtime_api.h"
#include "filterd/status.h"
#include "standin.h"

FILTERD_API cudaStream_t fake_stream(void);
FILTERD_API void *fake_alloc(size_t size_bytes);
FILTERD_API void fake_copy(void *to, const void *from, size_t size_bytes);
FILTERD_API void fake_stall(bool stall);

cudaStream_t fake_stream(void)
{
    static cudaStream_t stream;
    if (!stream)
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    return stream;
}

void *fake_alloc(size_t size_bytes)
{
    void *memory = NULL;
    cudaSetDevice(0);
    cudaMalloc(&memory, size_bytes + 1);
    return memory;
}

void fake_copy(void *to, const void *from, size_t size_bytes)
{
    cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault, fake_stream());
    cudaStreamSynchronize(fake_stream());
}

void fake_stall(bool stall)
{
    standin_stall(stall);
}
