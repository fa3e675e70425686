/* filterd/status.h: how every libfilterd call reports failure. */
#ifndef FILTERD_STATUS_H
#define FILTERD_STATUS_H

#define FILTERD_API __attribute__((visibility("default")))

#define FILTERD_STATUS_LIST(X)                                                                     \
    X(OK)                                                                                          \
    X(INVALID)     /* a bad argument, key or request */                                            \
    X(NOT_FOUND)   /* no such filter or file */                                                    \
    X(EXISTS)      /* the name is taken */                                                         \
    X(WRONG_KIND)  /* not for this kind of filter */                                               \
    X(FULL)        /* the filter takes no more keys */                                             \
    X(READ_ONLY)   /* the filter or the server takes no writes */                                  \
    X(NO_MEMORY)   /* an allocation failed, or would pass a memory limit */                        \
    X(IO)          /* a file or socket call failed */                                              \
    X(DAMAGED)     /* stored or received bytes are cut or altered */                               \
    X(UNSUPPORTED) /* a format or feature that this build or machine lacks */                      \
    X(GPU)         /* no usable GPU, or it failed */                                               \
    X(BUSY)        /* something else holds or changed what the call needs */                       \
    X(TIMEOUT)     /* the other side did not answer in time */                                     \
    X(DENIED)      /* the password or certificate was refused */                                   \
    X(SERVER)      /* the server answered with another error */                                    \
    X(WRONG_KEYS)  /* the filter's key format is not the one assumed */                            \
    X(LOST)        /* damage took the filter: restore it or drop it */

#ifdef __cplusplus
extern "C" {
#endif

#define FILTERD_STATUS_CONSTANT(name) FILTERD_##name,
enum filterd_status { FILTERD_STATUS_LIST(FILTERD_STATUS_CONSTANT) };
#undef FILTERD_STATUS_CONSTANT

/* The cause of this thread's latest failure; valid until its next libfilterd call. */
FILTERD_API const char *filterd_error_message(void);

#ifdef __cplusplus
}
#endif
#endif
