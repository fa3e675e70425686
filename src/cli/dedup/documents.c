/* documents.c: the output is made of slices of the input, so nothing is ever encoded again. */
#include "cli/dedup/documents.h"

#include <ctype.h>
#include <inttypes.h>
#include <xxhash.h>

#include "base/bitmap.h"
#include "filter/keys/records.h"
#include "input/json.h"
#include "input/line.h"

static void append_u32(struct buffer *numbers, size_t number)
{
    buffer_append(numbers, &(uint32_t){(uint32_t)number}, sizeof(uint32_t));
}

static uint32_t place_of(const struct batch *batch, const char *at)
{
    return (uint32_t)(at - batch->lines.data);
}

/* A server cuts its own keys, but would refuse too many only after the batch was marked. */
static enum status cut_keys(const struct seen *seen, struct batch *batch, struct bytes record)
{
    if (seen->settings->is_read_only ||
        (seen->client && record_max_keys(record.size) <= GROUP_MAX_ADDED_KEYS))
        return STATUS_OK;
    enum status status = record_append_digests(seen->format, record, &batch->digests);
    size_t n_keys = batch->digests.size / sizeof(uint64_t);
    append_u32(&batch->key_offsets, n_keys);
    if (!seen->client)
        return status;
    batch->digests.size = 0;
    return n_keys <= GROUP_MAX_ADDED_KEYS
               ? status
               : fail_with(STATUS_INVALID, "a server takes %d n-grams as one unit, not %zu",
                           GROUP_MAX_ADDED_KEYS, n_keys);
}

/* As in bff, a line feed belongs to the paragraph after it. */
static enum status cut_text(const struct seen *seen, struct batch *batch, struct bytes *raw)
{
    enum status status = STATUS_OK;
    while (status == STATUS_OK && raw->data[0] != '"') {
        size_t start = batch->text.size;
        append_u32(&batch->raw_starts, place_of(batch, raw->data));
        json_unescape(raw, seen->settings->unit == UNIT_PARAGRAPH, &batch->text);
        if (batch->text.failed)
            return fail_no_memory();
        append_u32(&batch->text_offsets, batch->text.size);
        batch->tally.n_records++;
        status = cut_keys(seen, batch, line_after(buffer_bytes(&batch->text), start));
    }
    return status;
}

static enum status cut_line(const struct seen *seen, struct batch *batch,
                            struct json_reader *reader, const char *start, struct line line)
{
    struct bytes object = line_trim(line.content);
    struct json_field field;
    if (object.size == 0)
        return STATUS_OK;
    enum status status = json_find(reader, object, &field);
    if (status != STATUS_OK)
        return status;
    if (field.type != JSON_STRING && field.type != JSON_NULL)
        return fail_with(STATUS_INVALID, "field %s of %s is not a string or null: see --field",
                         text_quote(bytes_of(reader->name)).text, text_quote(object).text);
    if (field.has_other)
        return fail_with(STATUS_INVALID, "it already has the field " SPANS_FIELD ", which "
                                         "--annotate would hide: rename or delete that first");
    size_t text_start = batch->text.size;
    struct document document = {
        .line_start = place_of(batch, start),
        .line_end = (uint32_t)min_u64(place_of(batch, line.next), batch->lines.size),
        .closing_brace = place_of(batch, field.closing_brace),
        .first_record = (uint32_t)batch->tally.n_records};
    if (field.type == JSON_STRING)
        status = cut_text(seen, batch, &field.raw);
    document.text_end = place_of(batch, field.raw.data);
    document.end_record = (uint32_t)batch->tally.n_records;
    document.hash = XXH3_64bits(batch->text.data + text_start, batch->text.size - text_start);
    buffer_append(&batch->documents, &document, sizeof document);
    batch->tally.n_documents++;
    return status;
}

enum status documents_cut(const struct seen *seen, struct batch *batch)
{
    const struct dedup_settings *settings = seen->settings;
    batch->hash = XXH3_64bits(batch->lines.data, batch->lines.size);
    batch->tally = (struct tally){0};
    batch->documents.size = batch->text.size = batch->text_offsets.size = 0;
    batch->digests.size = batch->key_offsets.size = batch->raw_starts.size = 0;
    append_u32(&batch->text_offsets, 0);
    append_u32(&batch->key_offsets, 0);
    enum status status =
        buffer_reserve(&batch->text, batch->lines.size) ? STATUS_OK : STATUS_NO_MEMORY;
    struct json_reader reader = {.name = settings->field,
                                 .other_name = settings->annotates ? SPANS_FIELD : NULL};
    const char *at = batch->lines.data, *end = at + batch->lines.size;
    while (status == STATUS_OK && at < end) {
        struct line line = line_at(at, end + 1);
        batch->tally.n_lines++;
        status = cut_line(seen, batch, &reader, at, line);
        at = line.next;
    }
    json_reader_free(&reader);
    batch->tally.text_bytes = batch->text.size;
    bool has_room = refill(&batch->kept, bitmap_bytes(batch->tally.n_records)) &&
                    refill(&batch->counts, batch->tally.n_records * 2 * sizeof(uint32_t)) &&
                    !batch->documents.failed && !batch->text_offsets.failed &&
                    !batch->key_offsets.failed && !batch->raw_starts.failed;
    return has_room ? status : fail_no_memory();
}

/* ---- Back to lines ---- */

struct splice {
    struct batch *batch;
    size_t at; /* the lines before this are dealt with */
};

static void leave_out(struct splice *splice, size_t start, size_t end)
{
    struct batch *batch = splice->batch;
    buffer_append(&batch->output, batch->lines.data + splice->at, start - splice->at);
    splice->at = end;
}

static bool is_kept(const struct batch *batch, size_t record)
{
    return bitmap_get((const uint8_t *)batch->kept.data, record);
}

/* Tallies what goes, and says whether that leaves only white space. */
static bool is_emptied(struct batch *batch, const struct document *document)
{
    bool has_lost = false, has_text = false;
    for (size_t i = document->first_record; i < document->end_record; i++) {
        size_t start = u32_at(&batch->text_offsets, i), end = u32_at(&batch->text_offsets, i + 1);
        if (is_kept(batch, i)) {
            while (!has_text && start < end)
                has_text = !isspace((unsigned char)batch->text.data[start++]);
        } else {
            has_lost = true;
            batch->tally.n_removed++;
            batch->tally.removed_bytes += end - start;
        }
    }
    return has_lost && !has_text;
}

static void annotate(struct splice *splice, const struct document *document)
{
    struct batch *batch = splice->batch;
    static const char opening[] = ",\"" SPANS_FIELD "\":[";
    leave_out(splice, document->closing_brace, document->closing_brace);
    buffer_append(&batch->output, opening, sizeof opening - 1);
    uint32_t base = u32_at(&batch->text_offsets, document->first_record);
    const char *comma = "";
    for (size_t i = document->first_record; i < document->end_record; i++) {
        if (is_kept(batch, i))
            continue;
        buffer_printf(&batch->output, "%s[%" PRIu32 ",%" PRIu32 "]", comma,
                      u32_at(&batch->text_offsets, i) - base,
                      u32_at(&batch->text_offsets, i + 1) - base);
        comma = ",";
    }
    buffer_append(&batch->output, "]", 1);
}

static void shorten(struct splice *splice, const struct document *document)
{
    const struct buffer *starts = &splice->batch->raw_starts;
    for (size_t i = document->first_record; i < document->end_record; i++)
        if (!is_kept(splice->batch, i))
            leave_out(splice, u32_at(starts, i),
                      i + 1 < document->end_record ? u32_at(starts, i + 1) : document->text_end);
}

enum status documents_splice(const struct dedup_settings *settings, struct batch *batch)
{
    struct splice splice = {batch, 0};
    const struct document *documents = (const struct document *)batch->documents.data;
    refill(&batch->output, 0);
    for (size_t i = 0; i < batch->tally.n_documents; i++) {
        bool is_empty = is_emptied(batch, &documents[i]);
        batch->tally.n_dropped += is_empty;
        if (settings->annotates)
            annotate(&splice, &documents[i]);
        else if (is_empty)
            leave_out(&splice, documents[i].line_start, documents[i].line_end);
        else
            shorten(&splice, &documents[i]);
    }
    leave_out(&splice, batch->lines.size, batch->lines.size);
    return batch->output.failed ? fail_no_memory() : STATUS_OK;
}
