/* import.c: `filterd import`, other programs' filters from a server or from a file. */
#include "cli/import.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "cli/replace.h"
#include "filter/foreign/imported.h"
#include "store/file.h"

struct import_settings {
    const char *output;
    bool is_exact, force;
    uint64_t database;
    struct remote_settings from, remote;
};

/* Whatever follows the bits is the publisher's own, and is left out. */
static enum status read_dcso(FILE *file, bool is_exact, struct filter **out)
{
    char header[DCSO_HEADER_BYTES] = {0};
    size_t size = fread(header, 1, sizeof header, file);
    enum status status = ferror(file) ? fail_errno("cannot read")
                                      : imported_new_dcso((struct bytes){header, size}, is_exact,
                                                          filter_files_memory(), out);
    if (status != STATUS_OK)
        return status;
    uint64_t table_bytes;
    char *table = imported_table(*out, &table_bytes);
    if (fread(table, 1, table_bytes, file) == table_bytes)
        return STATUS_OK;
    return ferror(file) ? fail_errno("cannot read")
                        : fail_with(STATUS_DAMAGED, "cut short: the filter needs %" PRIu64 " bytes",
                                    DCSO_HEADER_BYTES + table_bytes);
}

static enum status load_dcso(const char *path, bool is_exact, struct filter **out)
{
    FILE *file = fopen(strcmp(path, "-") == 0 ? "/dev/stdin" : path, "rbe");
    if (!file)
        return fail_errno("%s: cannot open", path);
    enum status status = read_dcso(file, is_exact, out);
    fclose(file);
    return status == STATUS_OK ? status : fail_with(status, "%s: %s", path, status_message());
}

static enum status import_file(const struct import_settings *settings, const char *path)
{
    struct filter *filter = NULL;
    struct facts facts;
    struct disk_file lock;
    (void)file_lock_take(&lock, settings->output);
    enum status status = replace_check_file(settings->output, NULL, settings->force);
    if (status == STATUS_OK)
        status = load_dcso(path, settings->is_exact, &filter);
    if (status == STATUS_OK) {
        facts = facts_of_filter(filter);
        status = replace_check_file(settings->output, &facts, settings->force);
    }
    if (status == STATUS_OK)
        status = filter_file_save(filter, settings->output);
    if (status == STATUS_OK)
        log_info("imported %s to %s: %" PRIu64 " text keys, %s", path, settings->output,
                 facts.n_keys, filter_files_summary(filter).text);
    filter_free(filter);
    disk_close(&lock);
    return status;
}

static enum status import_server(const struct import_settings *settings, struct invocation *call)
{
    struct remote_settings from = settings->from;
    from.option = "--from";
    from.timeout_s = settings->remote.timeout_s;
    from.client.port = 6379;
    int64_t database =
        option_given(call, "from-db") ? (int64_t)min_u64(settings->database, INT64_MAX) : -1;
    struct filterd_client *source = NULL, *target = NULL;
    enum status status = remote_open(&from, call, &source);
    if (status == STATUS_OK)
        status = remote_open(&settings->remote, call, &target);
    if (status == STATUS_OK)
        status = import_from_server(source, target, &call->arguments, database, settings->force);
    filterd_client_close(source);
    filterd_client_close(target);
    return status;
}

static enum status run_import(struct invocation *call)
{
    const struct import_settings *settings = call->settings;
    if (settings->from.server && !settings->output && !settings->is_exact)
        return import_server(settings, call);
    if (settings->from.server || settings->remote.server || !settings->output ||
        call->arguments.n_items != 1)
        return fail_usage(call, "give --from and --server, or one FILE and -o");
    return import_file(settings, call->arguments.items[0]);
}

static const struct option_spec import_options[] = {
    {"output", 'o', OPTION_PATH(struct import_settings, output),
     .help = "The filter file to write."},
    {"exact", 0, OPTION_FLAG(struct import_settings, is_exact),
     .help = "Match the file's keys only as they are spelled. Without this, a SHA-1 in hex is also "
             "looked for in upper case, as CIRCL stores it."},
    {"force", 0, OPTION_FLAG(struct import_settings, force),
     .help = "Replace the server's filters of the same names, or whatever the output file is."},
    {"from", 0, OPTION_TEXT(struct import_settings, from.server), .value_name = "HOST:PORT",
     .help = "The RedisBloom server. The port defaults to 6379."},
    {"from-db", 0, OPTION_COUNT(struct import_settings, database),
     .default_help = "0, if no other has filters", .help = "The database to copy from."},
    {"from-password-file", 0, OPTION_PATH(struct import_settings, from.password_file),
     .help = "A file that holds its password."},
    {"from-tls", 0, OPTION_FLAG(struct import_settings, from.client.tls),
     .help = "Use TLS to it, and verify it. The next options imply this."},
    {"from-tls-ca", 0, OPTION_PATH(struct import_settings, from.client.tls_ca_file),
     .default_help = "the system's authorities", .help = "The PEM authorities to trust for it."},
    {"from-tls-cert", 0, OPTION_PATH(struct import_settings, from.client.tls_cert_file),
     .help = "A PEM client certificate for it, which Redis demands by default."},
    {"from-tls-key", 0, OPTION_PATH(struct import_settings, from.client.tls_key_file),
     .help = "The PEM private key of that certificate."},
    {0},
};

const struct subcommand import_subcommand = {
    .name = "import",
    .summary = "copy filters from RedisBloom, or from a file in DCSO's format",
    .usage = "--from HOST:PORT --server HOST:PORT [NAME...] [OPTION...]\nFILE -o FILE [OPTION...]",
    .description =
        "Takes over filters whose keys are gone. With --from, it copies the named Bloom and cuckoo "
        "filters, or all of them, with their expiry. Stop the writers first: it fails if a filter "
        "changes meanwhile.\n"
        "  filterd import --from localhost:6379 --server localhost:7379\n"
        "  filterd import hashlookup-full.bloom -o known.flt",
    .groups = {{"Options", import_options, 0},
               {"Server", remote_options, offsetof(struct import_settings, remote)}},
    .settings_bytes = sizeof(struct import_settings),
    .max_arguments = ARGUMENTS_ANY,
    .run = run_import,
};
