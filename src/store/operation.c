/* operation.c: operations to bytes and back. */
#include "store/operation.h"

#include "store/piece.h"

enum { NAME_BYTES_AT = 4, ID_AT = 8, BODY_BYTES_AT = 16 };

enum status operation_append(struct buffer *out, struct operation operation)
{
    if (operation.name.size > UINT32_MAX)
        return fail_with(STATUS_INVALID, "the name is too long");
    enum status status =
        commit_reserve(out, OPERATION_HEADER_BYTES + operation.name.size + operation.body.size);
    if (status != STATUS_OK)
        return status;
    char header[OPERATION_HEADER_BYTES];
    store_u32(header, operation.type);
    store_u32(header + NAME_BYTES_AT, (uint32_t)operation.name.size);
    store_u64(header + ID_AT, operation.id);
    store_u64(header + BODY_BYTES_AT, operation.body.size);
    buffer_append(out, header, sizeof header);
    buffer_append(out, operation.name.data, operation.name.size);
    buffer_append(out, operation.body.data, operation.body.size);
    return STATUS_OK;
}

void operation_extend_body(struct buffer *out, size_t mark)
{
    char *header = out->data + mark;
    store_u64(header + BODY_BYTES_AT,
              out->size - mark - OPERATION_HEADER_BYTES - load_u32(header + NAME_BYTES_AT));
}

bool operation_may_start(const char *header, uint64_t max_bytes)
{
    uint32_t type = load_u32(header);
    return type >= OPERATION_IMAGE && type <= OPERATION_LOST &&
           load_u32(header + NAME_BYTES_AT) <= max_bytes &&
           load_u64(header + BODY_BYTES_AT) <= max_bytes;
}

enum status operation_take(struct bytes *bytes, struct operation *out)
{
    if (bytes->size < OPERATION_HEADER_BYTES)
        return fail_with(STATUS_DAMAGED, "an operation is cut short");
    struct bytes rest = bytes_after(*bytes, OPERATION_HEADER_BYTES);
    uint64_t name_bytes = load_u32(bytes->data + NAME_BYTES_AT);
    uint64_t body_bytes = load_u64(bytes->data + BODY_BYTES_AT);
    if (name_bytes > rest.size || body_bytes > rest.size - name_bytes)
        return fail_with(STATUS_DAMAGED, "an operation is shorter than it says");
    *out = (struct operation){.type = load_u32(bytes->data),
                              .id = load_u64(bytes->data + ID_AT),
                              .name = {rest.data, name_bytes},
                              .body = {rest.data + name_bytes, body_bytes}};
    *bytes = bytes_after(rest, name_bytes + body_bytes);
    return STATUS_OK;
}

enum status operation_read_body(const struct operation *operation, void *out, size_t size)
{
    if (operation->body.size != size)
        return fail_with(STATUS_DAMAGED, "an operation has the wrong length");
    memcpy(out, operation->body.data, size);
    return STATUS_OK;
}

enum status operation_read_expiry(const struct operation *operation, int64_t since_unix_ms,
                                  struct expiry_body *out)
{
    *out = (struct expiry_body){0};
    bool is_date_alone = operation->body.size == sizeof out->at_unix_ms;
    enum status status =
        operation_read_body(operation, out, is_date_alone ? sizeof out->at_unix_ms : sizeof *out);
    uint64_t left_ms = (uint64_t)out->left_ms;
    if (is_date_alone && out->at_unix_ms > since_unix_ms)
        left_ms = (uint64_t)out->at_unix_ms - (uint64_t)since_unix_ms;
    out->left_ms = (int64_t)min_u64(left_ms, INT64_MAX / 2);
    return status;
}
