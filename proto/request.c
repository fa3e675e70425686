/* request.c: "*N" and then N times "$size", bytes; every line ends in CRLF. */
#include "proto/request.h"

#include "base/text.h"
#include "proto/inline.h"

enum { MAX_LENGTH_DIGITS = 18, MIN_ARG_BYTES = sizeof "$0\r\n\r\n" - 1, TLS_HANDSHAKE = 0x16 };

#define bad_request(...) (status_describe(__VA_ARGS__), REQUEST_BAD)

static enum request_state too_large(size_t max_bytes)
{
    return bad_request("Protocol error: the request is larger than the limit of %zu bytes",
                       max_bytes);
}

static inline bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

/* Reads the digits and CRLF that follow the type byte at *at, and moves past them. */
static enum request_state read_any_length(const char **at, const char *end, size_t *length)
{
    const char *digits = *at + 1, *next = digits;
    size_t value = 0;
    for (; next < end && is_digit(*next) && next - digits < MAX_LENGTH_DIGITS; next++)
        value = value * 10 + (size_t)(*next - '0');
    if (next == end || (*next == '\r' && next + 1 == end))
        return REQUEST_PARTIAL;
    if (next == digits || next[0] != '\r' || next[1] != '\n')
        return bad_request("Protocol error: invalid %s length in %s",
                           **at == '*' ? "multibulk" : "bulk",
                           text_quote((struct bytes){*at, (size_t)(next + 1 - *at)}).text);
    *at = next + 2;
    *length = value;
    return REQUEST_COMPLETE;
}

/* The same, but quick for one digit or two, which nearly all lengths have. */
__attribute__((always_inline)) static inline enum request_state
read_length(const char **at, const char *end, size_t *length)
{
    const char *line = *at;
    if (end - line >= 5 && is_digit(line[1])) {
        bool has_two = is_digit(line[2]);
        if (memcmp(line + 2 + has_two, "\r\n", 2) == 0) {
            *length = (size_t)(has_two ? 10 * (line[1] - '0') + line[2] - '0' : line[1] - '0');
            *at = line + 4 + has_two;
            return REQUEST_COMPLETE;
        }
    }
    size_t value = *length; /* copies, so that the caller's own stay in registers */
    enum request_state state = read_any_length(&line, end, &value);
    *at = line;
    *length = value;
    return state;
}

static enum request_state parse_args(struct request *request, const char *data, size_t size,
                                     size_t max_bytes)
{
    const char *at = data + request->parsed_bytes, *end = data + size;
    size_t body_bytes = request->body_bytes;
    bool in_body = request->in_body;
    size_t n_left = request->n_announced - request_n_args(request);
    for (; n_left > 0 && at < end; n_left--) {
        if (!in_body) {
            if (*at != '$')
                return bad_request("Protocol error: expected '$', got %s",
                                   text_quote((struct bytes){at, 1}).text);
            enum request_state state = read_length(&at, end, &body_bytes);
            if (state == REQUEST_BAD)
                return state;
            if (state == REQUEST_PARTIAL)
                break;
            if ((size_t)(at - data) + body_bytes + 2 > max_bytes)
                return too_large(max_bytes);
        }
        in_body = (size_t)(end - at) < body_bytes + 2;
        if (in_body)
            break;
        if (memcmp(at + body_bytes, "\r\n", 2) != 0)
            return bad_request(REQUEST_BAD_BODY_END);
        struct bytes *arg = (void *)buffer_extend(&request->args, sizeof *arg);
        if (!arg)
            return REQUEST_BAD;
        *arg = (struct bytes){at, body_bytes};
        at += body_bytes + 2;
    }
    request->parsed_bytes = (size_t)(at - data);
    request->body_bytes = body_bytes;
    request->in_body = in_body;
    return n_left == 0 ? REQUEST_COMPLETE : REQUEST_PARTIAL;
}

static enum request_state parse_array(struct request *request, const char *data, size_t size,
                                      size_t max_bytes)
{
    if (request->n_announced == 0) {
        const char *at = data;
        enum request_state state = read_length(&at, data + size, &request->n_announced);
        if (state != REQUEST_COMPLETE)
            return state;
        if (request->n_announced > max_bytes / MIN_ARG_BYTES)
            return too_large(max_bytes);
        request->parsed_bytes = (size_t)(at - data);
    }
    return parse_args(request, data, size, max_bytes);
}

static enum request_state parse_inline(struct request *request, char *data, size_t size,
                                       size_t max_bytes)
{
    if (data[0] == TLS_HANDSHAKE)
        return bad_request("Protocol error: this looks like TLS, which is off on this port");
    size_t limit_bytes = min_u64(max_bytes, REQUEST_MAX_INLINE_BYTES);
    size_t seen_bytes = min_u64(size, limit_bytes);
    const char *newline =
        memchr(data + request->parsed_bytes, '\n', seen_bytes - request->parsed_bytes);
    if (!newline) {
        request->parsed_bytes = seen_bytes;
        return seen_bytes < limit_bytes ? REQUEST_PARTIAL : too_large(limit_bytes);
    }
    size_t line_bytes = (size_t)(newline - data);
    request->parsed_bytes = line_bytes + 1;
    if (line_bytes > 0 && data[line_bytes - 1] == '\r')
        line_bytes--;
    if (inline_is_http((struct bytes){data, line_bytes}))
        return REQUEST_HTTP;
    return inline_split(data, line_bytes, &request->args) == STATUS_OK ? REQUEST_COMPLETE
                                                                       : REQUEST_BAD;
}

static void follow_move(struct request *request, const char *data)
{
    struct bytes *args = (void *)request->args.data;
    for (size_t i = 0; i < request_n_args(request); i++)
        args[i].data = data + ((uintptr_t)args[i].data - request->start);
    request->start = (uintptr_t)data;
}

enum request_state request_parse(struct request *request, char *data, size_t size, size_t max_bytes)
{
    if (request->start != (uintptr_t)data)
        follow_move(request, data);
    if (request->complete)
        return REQUEST_COMPLETE;
    if (size == 0)
        return REQUEST_PARTIAL;
    enum request_state state = data[0] == '*' ? parse_array(request, data, size, max_bytes)
                                              : parse_inline(request, data, size, max_bytes);
    request->complete = state == REQUEST_COMPLETE;
    return state;
}
