/* progress.c: redrawn five times a second, so that short jobs show nothing. */
#include "cli/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/text.h"

#define REDRAW_NS UINT64_C(200000000)
#define WIPE_LINE "\r\033[K"

struct progress progress_start(const char *verb)
{
    uint64_t now_ns = clock_monotonic_ns();
    return (struct progress){.verb = verb,
                             .is_enabled = verb && isatty(STDERR_FILENO),
                             .start_ns = now_ns,
                             .next_ns = now_ns + REDRAW_NS};
}

void progress_show(struct progress *progress, uint64_t done_bytes, uint64_t total_bytes,
                   uint64_t n_keys)
{
    uint64_t now_ns = clock_monotonic_ns();
    if (!progress->is_enabled || now_ns < progress->next_ns || done_bytes == 0)
        return;
    progress->next_ns = now_ns + REDRAW_NS;
    progress->is_shown = true;
    double elapsed_s = (double)(now_ns - progress->start_ns) / 1e9;
    bool has_total = total_bytes >= done_bytes;

    struct buffer line = {0};
    buffer_printf(&line, "%s: %s", progress->verb, text_size(done_bytes).text);
    if (has_total)
        buffer_printf(&line, " of %s", text_size(total_bytes).text);
    if (n_keys > 0) {
        double rate = (double)n_keys / elapsed_s;
        buffer_printf(&line, rate < 1e5 ? ", %.0f keys/s" : ", %.1fM keys/s",
                      rate < 1e5 ? rate : rate / 1e6);
    }
    if (has_total) {
        uint64_t left_s =
            (uint64_t)(elapsed_s * (double)(total_bytes - done_bytes) / (double)done_bytes + 0.5);
        buffer_printf(&line, ", %" PRIu64 ":%02" PRIu64 " left", left_s / 60, left_s % 60);
    }
    if (!line.failed)
        fprintf(stderr, WIPE_LINE "%.*s\r", (int)line.size, line.data);
    buffer_free(&line);
}

void progress_end(const struct progress *progress)
{
    if (progress->is_shown)
        fputs(WIPE_LINE, stderr);
}
