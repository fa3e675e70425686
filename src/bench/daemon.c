/* daemon.c: a thread, the keeper, starts the daemon and stands between it and the disk. With
 * seccomp_unotify(2) the kernel holds each sync until the keeper lets it go on. That takes no
 * privilege and nothing of the daemon, so it works for every version. */
#include "bench/daemon.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#include "base/thread.h"

enum { STOP_CHECK_MS = 10 };

static const char *const passed_axes[] = {"engine", "memory", "gpu-memory", "fsync", "threads"};

/* Holds for this thread and its children. Returns where their syncs are announced, or -1. */
static int intercept_syncs(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fsync, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fdatasync, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L);
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                        &(struct sock_fprog){COUNT_OF(steps), steps});
}

static void let_sync_go_on(struct daemon *daemon, int syncs_fd)
{
    struct seccomp_notif call = {0};
    if (ioctl(syncs_fd, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    uv_sleep(atomic_exchange(&daemon->stall_ms, 0));
    ioctl(syncs_fd, SECCOMP_IOCTL_NOTIF_SEND,
          &(struct seccomp_notif_resp){.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
}

/* A failure shows as the end of the log. */
static pid_t spawn(const struct daemon *daemon)
{
    const struct bench_setup *setup = daemon->setup;
    struct short_text flags[3 + COUNT_OF(passed_axes)];
    snprintf(flags[0].text, sizeof flags->text, "--max-memory=%" PRIu64, setup->max_memory_bytes);
    snprintf(flags[1].text, sizeof flags->text, "--device=%d", setup->device);
    size_t n_flags = 2;
    if (daemon->primary_port)
        snprintf(flags[n_flags++].text, sizeof flags->text, "--replicaof=127.0.0.1:%u",
                 daemon->primary_port);
    for (size_t axis = 0; axis < N_AXES; axis++)
        for (size_t i = 0; i < COUNT_OF(passed_axes); i++)
            if (strcmp(cell_axes[axis].name, passed_axes[i]) == 0 &&
                strcmp(cell_value(daemon->cell, axis).text, "0") != 0)
                snprintf(flags[n_flags++].text, sizeof flags->text, "--%s=%.64s", passed_axes[i],
                         cell_value(daemon->cell, axis).text);
    const char *args[6 + COUNT_OF(flags)] = {"filterd", "serve", "--port=0", "--data-dir",
                                             daemon->scratch.text};
    for (size_t i = 0; i < n_flags; i++)
        args[5 + i] = flags[i].text;

    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
        setpgid(0, 0); /* Ctrl-C is for the benchmark, which first ends its cell */
        dup2(daemon->log_write_fd, STDERR_FILENO);
        execv(setup->daemon_program, (char *const *)args);
        _exit(EXIT_FAILURE);
    }
    close(daemon->log_write_fd);
    return pid;
}

static void *keep(void *context)
{
    struct daemon *daemon = context;
    int syncs_fd = daemon->cell->neighbour == NEIGHBOUR_STALL ? intercept_syncs() : -1;
    daemon->can_stall = syncs_fd >= 0;
    pid_t pid = spawn(daemon);
    while (!daemon->is_stopping)
        if (poll(&(struct pollfd){.fd = syncs_fd, .events = POLLIN}, 1, STOP_CHECK_MS) > 0)
            let_sync_go_on(daemon, syncs_fd);
    if (pid > 0 && kill(pid, SIGKILL) == 0)
        waitpid(pid, NULL, 0);
    if (syncs_fd >= 0)
        close(syncs_fd);
    return NULL;
}

static enum status read_port(struct daemon *daemon)
{
    char line[STATUS_MESSAGE_BYTES] = "it cannot be run";
    while (fgets(line, sizeof line, daemon->log)) {
        line[strcspn(line, "\n")] = '\0';
        const char *announcement = "listening on 127.0.0.1:", *at = strstr(line, announcement);
        if (at) {
            daemon->port = (uint16_t)strtoul(at + strlen(announcement), NULL, 10);
            return STATUS_OK;
        }
    }
    return fail_with(STATUS_SERVER, "the daemon did not start: %s", line);
}

enum status daemon_start(struct daemon *daemon)
{
    int ends[2];
    enum status status = scratch_make(&daemon->scratch, daemon->setup->dir);
    if (status != STATUS_OK)
        return status;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("make a pipe");
    daemon->log = fdopen(ends[0], "r");
    daemon->log_write_fd = ends[1];
    status = daemon->log ? thread_start(&daemon->keeper, "keeper", keep, daemon) : fail_no_memory();
    daemon->has_keeper = status == STATUS_OK;
    if (!daemon->log)
        close(ends[0]);
    if (!daemon->has_keeper)
        close(ends[1]);
    return status == STATUS_OK ? read_port(daemon) : status;
}

void daemon_stop(struct daemon *daemon)
{
    daemon->is_stopping = true;
    if (daemon->has_keeper)
        pthread_join(daemon->keeper, NULL);
    if (daemon->log)
        fclose(daemon->log);
    scratch_remove(&daemon->scratch);
}

enum status daemon_stall(struct daemon *daemon, unsigned duration_ms)
{
    daemon->stall_ms = duration_ms;
    return daemon->can_stall
               ? STATUS_OK
               : fail_with(STATUS_UNSUPPORTED, "a stall needs seccomp's notifications");
}
