/* device.c: the stand-in's one device, and its failures. */
#include <assert.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "runtime.h"

struct standin standin = {.card_limit_bytes = GiB, .concurrent_managed = true};

static _Thread_local uint64_t n_own_calls;
static _Thread_local int own_device = -1;

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

__attribute__((constructor)) static void read_environment(void)
{
    standin.card_limit_bytes = setting("STANDIN_CARD_BYTES", GiB);
    standin.failing_call = setting("STANDIN_FAIL_CALL", 0);
    standin.faulting_lookup = setting("STANDIN_FAULT_AT_LAUNCH", 0);
    standin.no_driver = setting("STANDIN_NO_DRIVER", 0);
    standin.fault_file = getenv("STANDIN_FAULT_FILE");
    standin.stall_file = getenv("STANDIN_STALL_FILE");
    standin.faultless_thread = getenv("STANDIN_FAULTLESS");
}

void standin_reset(void)
{
    standin.card_limit_bytes = GiB;
    standin.n_calls = standin.failing_call = standin.n_advised = standin.n_prefetches = 0;
    standin.prefetched_bytes = 0;
    standin.n_host_read_faults = standin.n_host_write_faults = standin.n_card_faults = 0;
    standin.call_failed = standin.faulted = standin.integrated = false;
    standin.concurrent_managed = true;
    standin.flaw = STANDIN_SOUND;
}

void standin_set_card_bytes(uint64_t size_bytes)
{
    standin.card_limit_bytes = size_bytes;
}

void standin_set_concurrent_managed(bool supported)
{
    standin.concurrent_managed = supported;
}

void standin_set_integrated(bool integrated)
{
    standin.integrated = integrated;
}

void standin_set_flaw(enum standin_flaw flaw)
{
    standin.flaw = flaw;
}

void standin_fail_call(uint64_t n, bool sticky)
{
    standin.failure_sticks = sticky;
    standin.failing_call = standin.n_calls + n;
}

bool standin_call_failed(void)
{
    return standin.call_failed;
}

void standin_fault(void)
{
    standin.faulted = true;
}

struct standin_counts standin_counts(void)
{
    return (struct standin_counts){.n_calls = standin.n_calls,
                                   .n_own_calls = n_own_calls,
                                   .n_held = standin.n_held,
                                   .card_bytes = standin.card_bytes,
                                   .managed_bytes = standin.managed_bytes,
                                   .managed_host_bytes = standin.managed_host_bytes,
                                   .n_advised = standin.n_advised,
                                   .n_prefetches = standin.n_prefetches,
                                   .prefetched_bytes = standin.prefetched_bytes,
                                   .n_host_read_faults = standin.n_host_read_faults,
                                   .n_host_write_faults = standin.n_host_write_faults,
                                   .n_card_faults = standin.n_card_faults};
}

cudaError_t standin_call(cudaError_t failure)
{
    n_own_calls++;
    if (standin.no_driver)
        return cudaErrorInsufficientDriver;
    if (++standin.n_calls == standin.failing_call) {
        standin.call_failed = true;
        if (!standin.failure_sticks)
            return failure;
        standin_fault();
    }
    return standin.faulted ? cudaErrorIllegalAddress : cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory"
           : error == cudaErrorIllegalAddress ? "an illegal memory access was encountered"
                                              : "the stand-in refused";
}

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = standin.no_driver ? 0 : CUDART_VERSION;
    return cudaSuccess;
}

/* A card that has faulted is still there to be counted. */
cudaError_t cudaGetDeviceCount(int *count)
{
    cudaError_t error = standin.faulted ? cudaSuccess : standin_call(cudaErrorUnknown);
    if (error == cudaSuccess)
        *count = 1;
    return error;
}

cudaError_t cudaSetDevice(int device)
{
    if (device != 0 && device != STANDIN_OTHER_DEVICE)
        return cudaErrorInvalidValue;
    own_device = device;
    return standin_call(cudaErrorUnknown);
}

int standin_device(void)
{
    return own_device;
}

/* A context is its device's number, plus 1. */
static int get_context(void **context)
{
    *context = (void *)(intptr_t)(own_device + 1);
    return 0;
}

static int set_context(void *context)
{
    own_device = (int)(intptr_t)context - 1;
    return 0;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **call, unsigned version,
                                             unsigned long long flags, void *outcome)
{
    assert(version <= CUDART_VERSION && flags == cudaEnableDefault && !outcome);
    *call = strcmp(name, "cuCtxGetCurrent") == 0        ? __extension__(void *) get_context
            : strcmp(name, "cuCtxSetCurrent") == 0      ? __extension__(void *) set_context
            : strcmp(name, "cuMemGetAddressRange") == 0 ? __extension__(void *) standin_get_range
                                                        : NULL;
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    static _Thread_local enum cudaStreamCaptureMode own_mode;
    enum cudaStreamCaptureMode next = *mode;
    *mode = own_mode;
    own_mode = next;
    return cudaSuccess;
}

cudaError_t cudaDeviceSetLimit(enum cudaLimit limit, size_t value)
{
    bool valid = limit == cudaLimitMaxL2FetchGranularity && value <= 128;
    return valid ? standin_call(cudaErrorUnknown) : cudaErrorInvalidValue;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    *properties = (struct cudaDeviceProp){.name = "Stand-in",
                                          .totalGlobalMem = standin.card_limit_bytes,
                                          .major = 9,
                                          .multiProcessorCount = 1,
                                          .unifiedAddressing = 1,
                                          .managedMemory = 1};
    return cudaSetDevice(device);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    *value = (attribute == cudaDevAttrConcurrentManagedAccess && standin.concurrent_managed) ||
             (attribute == cudaDevAttrIntegrated && standin.integrated);
    return cudaSetDevice(device);
}
