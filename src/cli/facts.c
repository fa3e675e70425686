/* facts.c: from a filter's description, or from FD.INFO. */
#include "cli/facts.h"

#include "store/file.h"

struct facts facts_of_filter(const struct filter *filter)
{
    const struct filter_spec *spec = filter_spec(filter);
    struct filter_stats stats;
    filter_stats(filter, &stats);
    return (struct facts){.format = spec->key_format,
                          .n_keys = stats.estimated_distinct_keys,
                          .window_s = spec->window_ms / 1000,
                          .no_renew = spec->no_renew};
}

enum status facts_of_file(const char *path, struct facts *out)
{
    struct filter_file_info file;
    enum status status = filter_file_info(path, &file);
    if (status != STATUS_OK)
        return status;
    *out = facts_of_filter(file.outline);
    filter_free(file.outline);
    return STATUS_OK;
}

static uint64_t count_in(const struct filterd_reply *info, const char *name)
{
    const struct filterd_reply *field = filterd_reply_field(info, name);
    return field && field->type == FILTERD_REPLY_INTEGER ? (uint64_t)field->integer : 0;
}

enum status facts_of_name(struct filterd_client *client, const char *name, struct facts *out)
{
    const char *args[] = {"FD.INFO", name};
    const struct filterd_reply *info;
    enum status status =
        (enum status)filterd_client_command(client, COUNT_OF(args), args, NULL, &info);
    if (status != STATUS_OK)
        return status;
    *out = (struct facts){.n_keys = count_in(info, "estimated_keys"),
                          .window_s = count_in(info, "window_seconds"),
                          .no_renew = count_in(info, "window_norenew") != 0};
    const struct filterd_reply *type = filterd_reply_field(info, "key_type");
    if (!type || type->type != FILTERD_REPLY_STRING ||
        !key_type_from_name((struct bytes){type->text, type->size}, &out->format.type))
        return fail_with(STATUS_UNSUPPORTED, "the server names no key type that filterd knows");
    if (out->format.type == KEY_HEX)
        out->format.hex_bytes = (uint32_t)count_in(info, "key_bytes");
    return STATUS_OK;
}
