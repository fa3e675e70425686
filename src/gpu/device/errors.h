/* errors.h: CUDA's errors as statuses. */
#pragma once

#include <cuda_runtime_api.h>

#include "base/status.h"

/* STATUS_NO_MEMORY if the card is only short of memory, else STATUS_GPU. */
static inline enum status card_status(cudaError_t error, const char *what)
{
    if (error == cudaSuccess)
        return STATUS_OK;
    return fail_with(error == cudaErrorMemoryAllocation ? STATUS_NO_MEMORY : STATUS_GPU,
                     "%s: %s (CUDA error %d)", what, cudaGetErrorString(error), (int)error);
}
