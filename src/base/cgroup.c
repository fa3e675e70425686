/* cgroup.c: from a process's groups, through their mounts, to the files that hold their limits.
 *
 * cgroup      ID:CONTROLLERS:GROUP, where version 2 lists no controllers
 * mountinfo   ID PARENT DEVICE ROOT PLACE OPTIONS [TAG...] - TYPE SOURCE CONTROLLERS,...
 *
 * A mount shows the group ROOT at PLACE. In a container, that is often not the topmost. */
#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

/* The file's word of this index. UINT64_MAX for "max", for -1, and if there is no such file. */
static uint64_t read_number(const char *folder, const char *name, int index)
{
    FILE *file = open_in(folder, name);
    if (!file)
        return UINT64_MAX;
    char words[2][24];
    uint64_t number;
    bool is_number = fscanf(file, "%23s %23s", words[0], words[1]) > index &&
                     text_to_u64(bytes_of(words[index]), &number);
    fclose(file);
    return is_number ? number : UINT64_MAX;
}

static void lower_cores(struct cgroup_limits *limits, uint64_t quota_us, uint64_t period_us)
{
    if (quota_us != UINT64_MAX && quota_us > 0 && period_us > 0)
        limits->n_cores = min_u64(limits->n_cores, (quota_us - 1) / period_us + 1);
}

/* Past memory.high the kernel stalls the process, so that is a limit too. */
static void lower_to_group(struct cgroup_limits *limits, const char *folder)
{
    static const char *const memory_files[] = {"memory.max", "memory.high",
                                               "memory.limit_in_bytes"};
    for (size_t i = 0; i < COUNT_OF(memory_files); i++)
        limits->memory_bytes =
            min_u64(limits->memory_bytes, read_number(folder, memory_files[i], 0));
    lower_cores(limits, read_number(folder, "cpu.max", 0), read_number(folder, "cpu.max", 1));
    lower_cores(limits, read_number(folder, "cpu.cfs_quota_us", 0),
                read_number(folder, "cpu.cfs_period_us", 0));
}

struct mount {
    char root[PATH_MAX], place[PATH_MAX];
    char type[16], controllers[256];
};

/* mountinfo writes spaces and backslashes in octal, as \040. */
static void unescape(char *path)
{
    for (const char *from = path; (*path = *from) != '\0'; path++, from++)
        if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
            *path = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
            from += 3;
        }
}

static bool parse_mount(const char *line, struct mount *out)
{
    const char *tail = strstr(line, " - ");
    if (!tail || sscanf(tail, " - %15s %*s %255s", out->type, out->controllers) != 2 ||
        sscanf(line, "%*s %*s %*s %4095s %4095s", out->root, out->place) != 2)
        return false;
    unescape(out->root);
    unescape(out->place);
    return true;
}

static bool lists(const char *list, const char *word)
{
    for (const char *at = list; (at = strstr(at, word)) != NULL; at++)
        if ((at == list || at[-1] == ',') && strcspn(at, ",") == strlen(word))
            return true;
    return false;
}

static bool is_mount_of(const struct mount *mount, const char *controllers)
{
    if (strcmp(mount->type, "cgroup") != 0)
        return strcmp(mount->type, "cgroup2") == 0 && controllers[0] == '\0';
    return (lists(controllers, "memory") && lists(mount->controllers, "memory")) ||
           (lists(controllers, "cpu") && lists(mount->controllers, "cpu"));
}

static void lower_to_ancestors(struct cgroup_limits *limits, const struct mount *mount,
                               const char *group)
{
    size_t root_size = strcmp(mount->root, "/") == 0 ? 0 : strlen(mount->root);
    if (strncmp(group, mount->root, root_size) != 0)
        return;
    const char *below = group + root_size;
    char folder[PATH_MAX];
    if ((*below != '/' && *below != '\0') || strncmp(below, "/..", 3) == 0 ||
        snprintf(folder, sizeof folder, "%s%s", mount->place, below) >= PATH_MAX)
        return;
    char *end = folder + strlen(folder), *top = folder + strlen(mount->place);
    for (; end; end = strrchr(top, '/')) {
        *end = '\0';
        lower_to_group(limits, folder);
    }
}

static void lower_to_hierarchy(struct cgroup_limits *limits, const char *process,
                               const char *controllers, const char *group)
{
    FILE *mounts = open_in(process, "mountinfo");
    if (!mounts)
        return;
    char *line = NULL;
    struct mount mount;
    for (size_t size = 0; getline(&line, &size, mounts) > 0;)
        if (parse_mount(line, &mount) && is_mount_of(&mount, controllers))
            lower_to_ancestors(limits, &mount, group);
    free(line);
    fclose(mounts);
}

struct cgroup_limits cgroup_read_limits(const char *process)
{
    struct cgroup_limits limits = {UINT64_MAX, UINT64_MAX};
    FILE *groups = open_in(process, "cgroup");
    if (!groups)
        return limits;
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, groups) > 0;) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group)
            lower_to_hierarchy(&limits, process, controllers, group);
    }
    free(line);
    fclose(groups);
    return limits;
}
