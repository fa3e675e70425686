/* fake_clock.c: shifts the wall clock and the boot clock by offsets that a test changes at will.
 *
 * $FAULT_CLOCK names a file of two int64: milliseconds to add to CLOCK_REALTIME, and to
 * CLOCK_BOOTTIME. Raising both is a suspend. Timed waits are left alone, so a thread that sleeps
 * does not notice. */
#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>

#include "tests/faults/preload.h"

static const _Atomic int64_t *offsets_ms;

/* Raw calls, since other preloaded libraries hide the usual ones. */
__attribute__((constructor)) static void map_offsets(void)
{
    const char *path = getenv("FAULT_CLOCK");
    int fd = path ? (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY) : -1;
    void *mapping = mmap(NULL, 2 * sizeof *offsets_ms, PROT_READ, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED) {
        report("$FAULT_CLOCK names no file");
        abort();
    }
    syscall(SYS_close, fd);
    offsets_ms = mapping;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): those are reserved */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    DECLARE_NEXT(clock_gettime);
    int result = next(clock, now);
    if (result == 0 && offsets_ms && (clock == CLOCK_REALTIME || clock == CLOCK_BOOTTIME)) {
        int64_t now_ns =
            now->tv_sec * 1000000000 + now->tv_nsec + offsets_ms[clock == CLOCK_BOOTTIME] * 1000000;
        *now = (struct timespec){now_ns / 1000000000, now_ns % 1000000000};
    }
    return result;
}
