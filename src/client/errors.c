/* errors.c: error replies are told apart by how they start, since names may follow. */
#include "client/errors.h"

#include "base/text.h"

static const struct {
    const char *start;
    enum status status;
} meanings[] = {
    {"NOAUTH ", STATUS_DENIED},
    {"WRONGPASS ", STATUS_DENIED},
    {"NOPERM ", STATUS_DENIED},
    {"WRONGTYPE ", STATUS_WRONG_KIND},
    {"WRONGKEYS ", STATUS_WRONG_KEYS},
    {"LOST ", STATUS_LOST},
    {"READONLY ", STATUS_READ_ONLY},
    {"OOM ", STATUS_NO_MEMORY},
    {"BUSY ", STATUS_BUSY},
    {"FULL ", STATUS_FULL},
    {"ERR no such filter", STATUS_NOT_FOUND},
    {"ERR item exists", STATUS_EXISTS},
};

enum status client_reply_status(const struct filterd_reply *reply)
{
    if (reply->type != FILTERD_REPLY_ERROR)
        return STATUS_OK;
    char text[STATUS_MESSAGE_BYTES] = "";
    for (size_t i = 0; i < reply->size && i < sizeof text - 1; i++)
        text[i] = (char)(reply->text[i] >= ' ' && reply->text[i] <= '~' ? reply->text[i] : '?');
    for (size_t i = 0; i < COUNT_OF(meanings); i++)
        if (strncmp(text, meanings[i].start, strlen(meanings[i].start)) == 0)
            return fail_with(meanings[i].status, "%s", text);
    return fail_with(STATUS_SERVER, "%s", text);
}

/* As in "FULL applied 12 of 100 keys: ...". */
uint64_t client_reply_n_applied(const struct filterd_reply *error)
{
    static const char word[] = " applied ";
    const char *after_code = error->text + strcspn(error->text, " ");
    if (strncmp(after_code, word, strlen(word)) != 0)
        return 0;
    const char *digits = after_code + strlen(word);
    uint64_t n_applied;
    return text_to_u64((struct bytes){digits, strcspn(digits, " ")}, &n_applied) ? n_applied : 0;
}
