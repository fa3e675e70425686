/* visit.c: the two things that CUDA keeps for each thread: a context, and a mode of capture. */
#include "gpu/device/visit.h"

#include <pthread.h>

#include "gpu/device/errors.h"

/* cuCtxGetCurrent and cuCtxSetCurrent. */
static int (*get_context)(void **context), (*set_context)(void *context);

bool visit_find_call(const char *name, void *out)
{
#if CUDART_VERSION >= 12050
    return cudaGetDriverEntryPointByVersion(name, out, 12000, cudaEnableDefault, NULL) ==
           cudaSuccess;
#else
    return cudaGetDriverEntryPoint(name, out, cudaEnableDefault, NULL) == cudaSuccess;
#endif
}

static void find_calls(void)
{
    if (visit_find_call("cuCtxSetCurrent", &set_context))
        (void)visit_find_call("cuCtxGetCurrent", &get_context);
}

enum status visit_begin(struct visit *visit, int device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_calls);
    *visit = (struct visit){0};
    visit->has_begun = get_context && get_context(&visit->context) == 0;
    /* By default, a graph that another thread is capturing makes our polls fail, and they it. */
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaError_t error = cudaSetDevice(device);
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    visit->capture_mode = (int)mode;
    return card_status(error, "select the device");
}

void visit_end(const struct visit *visit)
{
    enum cudaStreamCaptureMode mode = (enum cudaStreamCaptureMode)visit->capture_mode;
    if (!visit->has_begun)
        return;
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    (void)set_context(visit->context);
}
