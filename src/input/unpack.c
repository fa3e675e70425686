/* unpack.c: libarchive as streams.
 *
 * Archives and compression each get a reader of their own. One for both would stop at a tar's last
 * member, before the checksum that ends the compressed data. */
#include "input/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <fnmatch.h>
#include <locale.h>

#include "base/text.h"
#include "input/line.h"

enum { TAR_BLOCK_BYTES = 512 };

#define ZIP_DIRECTORY_MARK UINT32_C(0x504b0102) /* opens each entry */

struct unpacker {
    struct stream stream;
    struct archive *archive;
    locale_t utf8;               /* in the C locale, libarchive drops names that are not ASCII */
    struct archive_entry *entry; /* read, and not yet given out as a member */
    enum status below_status;
    uint64_t n_entries, fed_bytes, trailing_zero_bytes;
};

bool unpack_is_worth_trying(struct bytes first_line)
{
    for (size_t i = 0; i < first_line.size; i++)
        if ((unsigned char)first_line.data[i] < '\t')
            return true;
    return line_starts_with(first_line, "BZh"); /* the one mark that is printable */
}

static la_ssize_t feed(struct archive *archive, void *argument, const void **data)
{
    (void)archive;
    struct unpacker *unpacker = argument;
    struct stream *below = unpacker->stream.below;
    while (unpacker->below_status == STATUS_OK && !below->is_drained && below->start == below->end)
        unpacker->below_status = stream_look_ahead(below, STREAM_WAIT);
    if (unpacker->below_status != STATUS_OK)
        return ARCHIVE_FATAL;
    struct bytes ahead = stream_ahead(below);
    below->start = below->end;
    size_t n_zeros = 0;
    while (n_zeros < ahead.size && ahead.data[ahead.size - 1 - n_zeros] == 0)
        n_zeros++;
    unpacker->trailing_zero_bytes =
        n_zeros + (n_zeros == ahead.size ? unpacker->trailing_zero_bytes : 0);
    unpacker->fed_bytes += ahead.size;
    *data = ahead.data;
    return (la_ssize_t)ahead.size;
}

static la_int64_t seek(struct archive *archive, void *argument, la_int64_t offset, int whence)
{
    (void)archive;
    int64_t position = stream_seek(((struct stream *)argument)->below, offset, whence);
    return position < 0 ? ARCHIVE_FATAL : position;
}

static enum status fail_unpacking(const struct unpacker *unpacker, const char *cause)
{
    if (unpacker->below_status != STATUS_OK)
        return unpacker->below_status;
    /* Without a format, libarchive 3.6 would crash on the question. */
    if (archive_format(unpacker->archive) != 0 &&
        archive_read_has_encrypted_entries(unpacker->archive) > 0)
        return fail_with(STATUS_INVALID, "the archive is encrypted: unpack it first");
    cause = cause ? cause : archive_error_string(unpacker->archive);
    return fail_with(STATUS_DAMAGED, "the packed data is damaged or cut short: %s",
                     text_quote(bytes_of(cause ? cause : "no cause is known")).text);
}

static bool has_format(const struct unpacker *unpacker, int format)
{
    return (archive_format(unpacker->archive) & ARCHIVE_FORMAT_BASE_MASK) == format;
}

/* libarchive passes in silence over what it does not know, and over a cut between two members. */
static enum status check_end(struct unpacker *unpacker)
{
    struct stream *below = unpacker->stream.below;
    bool is_zip = has_format(unpacker, ARCHIVE_FORMAT_ZIP);
    if (has_format(unpacker, ARCHIVE_FORMAT_7ZIP) || (is_zip && stream_can_seek(below)))
        return STATUS_OK;
    uint64_t used_bytes = (uint64_t)archive_filter_bytes(unpacker->archive, -1);
    below->start -= min_u64(unpacker->fed_bytes - used_bytes, below->start);
    unpacker->fed_bytes -= stream_ahead(below).size;

    const void *rest;
    uint32_t recent = 0;
    uint64_t n_listed = 0;
    for (la_ssize_t size; (size = feed(NULL, unpacker, &rest)) > 0;)
        for (la_ssize_t i = 0; i < size; i++) {
            recent = recent << 8 | ((const uint8_t *)rest)[i];
            n_listed += recent == ZIP_DIRECTORY_MARK;
        }
    /* A zip's directory is left over, and tar programs pad their output with zeros. */
    if (is_zip && n_listed != unpacker->n_entries)
        return fail_unpacking(unpacker, "it lists other data than was found");
    if (!is_zip && used_bytes + unpacker->trailing_zero_bytes < unpacker->fed_bytes)
        return fail_unpacking(unpacker, "other data follows it");
    if (has_format(unpacker, ARCHIVE_FORMAT_TAR) && unpacker->trailing_zero_bytes < TAR_BLOCK_BYTES)
        return fail_unpacking(unpacker, "the mark at its end is missing");
    return unpacker->below_status;
}

static enum status read_unpacked(struct stream *stream, int wait_ms, char *to, size_t room_bytes,
                                 size_t *size_bytes)
{
    (void)wait_ms;
    struct unpacker *unpacker = (struct unpacker *)stream;
    la_ssize_t size = archive_read_data(unpacker->archive, to, room_bytes);
    if (size < 0 || unpacker->below_status != STATUS_OK)
        return fail_unpacking(unpacker, NULL);
    *size_bytes = (size_t)size;
    stream->is_drained = size == 0;
    bool ends_compression = size == 0 && archive_filter_count(unpacker->archive) > 1;
    return ends_compression ? check_end(unpacker) : STATUS_OK;
}

/* Leaves `entry` NULL after the last. */
static enum status read_entry(struct unpacker *unpacker)
{
    locale_t earlier = uselocale(unpacker->utf8);
    int result = archive_read_next_header(unpacker->archive, &unpacker->entry);
    if (result == ARCHIVE_OK || result == ARCHIVE_WARN) /* which is about a name's encoding */
        unpacker->stream.member = archive_entry_pathname(unpacker->entry);
    else
        unpacker->entry = NULL;
    uselocale(earlier);
    if (has_format(unpacker, ARCHIVE_FORMAT_7ZIP) && !stream_can_seek(unpacker->stream.below))
        return fail_with(STATUS_INVALID, "a 7z archive can be read only as a file of its own");
    unpacker->n_entries += unpacker->entry != NULL;
    if (unpacker->entry)
        return STATUS_OK;
    unpacker->stream.member = NULL;
    return result == ARCHIVE_EOF ? check_end(unpacker) : fail_unpacking(unpacker, NULL);
}

#define OFFICE "this is a spreadsheet or other document: export it as CSV"
#define NOT_KEYS "this hardly holds keys: unpack the archive, and name the files that do"

/* By the last part of their name. Those without a refusal are what file managers leave behind. */
static const struct odd_member {
    const char *pattern, *refusal;
} odd_members[] = {
    {"._*", NULL},          {".DS_Store", NULL},
    {"Thumbs.db", NULL},    {"desktop.ini", NULL},
    {"mimetype", OFFICE},   {"\\[Content_Types].xml", OFFICE},
    {"*.rels", OFFICE},     {"readme", NOT_KEYS},
    {"readme.*", NOT_KEYS}, {"licen[cs]e", NOT_KEYS},
    {"copying", NOT_KEYS},  {"licen[cs]e.*", NOT_KEYS},
};

static const struct odd_member *find_odd_member(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(odd_members); i++)
        if (fnmatch(odd_members[i].pattern, basename(path), FNM_CASEFOLD) == 0)
            return &odd_members[i];
    return NULL;
}

static enum status next_member(struct stream *stream)
{
    struct unpacker *unpacker = (struct unpacker *)stream;
    for (;;) {
        enum status status = unpacker->entry ? STATUS_OK : read_entry(unpacker);
        struct archive_entry *entry = unpacker->entry;
        unpacker->entry = NULL;
        if (status != STATUS_OK || !entry)
            return status;
        stream->member = stream->member ? stream->member : "";
        /* By size, not by type: damage to a zip's directory may change the type. */
        bool is_file = archive_entry_filetype(entry) == AE_IFREG || archive_entry_size(entry) > 0;
        if (!is_file || archive_entry_symlink(entry) || archive_entry_hardlink(entry))
            continue;
        const struct odd_member *odd = find_odd_member(stream->member);
        if (!odd)
            return STATUS_OK;
        if (odd->refusal)
            return fail_with(STATUS_INVALID, "%s", odd->refusal);
    }
}

static void close_unpacker(struct stream *stream)
{
    struct unpacker *unpacker = (struct unpacker *)stream;
    archive_read_free(unpacker->archive);
    if (unpacker->utf8)
        freelocale(unpacker->utf8);
}

static const struct stream_type plain_type = {.read = read_unpacked, .close = close_unpacker};
static const struct stream_type archive_type = {
    .read = read_unpacked, .next_member = next_member, .close = close_unpacker};

static int join_tars(struct archive *archive)
{
    return archive_read_set_format_option(archive, "tar", "read_concatenated_archives", "1");
}

/* Named one by one: among the others are formats that plain text may fit, such as mtree. */
typedef int (*ability)(struct archive *);
static const ability archives[] = {archive_read_support_format_tar, join_tars,
                                   archive_read_support_format_zip,
                                   archive_read_support_format_7zip, NULL};
static const ability compressions[] = {
    archive_read_support_filter_xz, archive_read_support_filter_bzip2,
    archive_read_support_filter_lz4, archive_read_support_format_empty, NULL};

static enum status push_reader(struct stream **top, const ability *abilities)
{
    struct unpacker *unpacker = stream_push(top, &plain_type, sizeof *unpacker);
    if (!unpacker || !(unpacker->archive = archive_read_new()))
        return fail_no_memory();
    struct archive *archive = unpacker->archive;
    unpacker->utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    /* A warning means that it would run another program. */
    int result = archive_read_support_format_raw(archive);
    for (const ability *add = abilities; result == ARCHIVE_OK && *add; add++)
        result = (*add)(archive);
    if (result != ARCHIVE_OK)
        return fail_with(STATUS_IO, "libarchive cannot be set up to unpack data by itself");
    if (stream_can_seek(unpacker->stream.below))
        archive_read_set_seek_callback(archive, seek);
    if (archive_read_open(archive, unpacker, NULL, feed, NULL) != ARCHIVE_OK)
        return fail_unpacking(unpacker, NULL);
    enum status status = read_entry(unpacker);
    bool is_archive = !has_format(unpacker, ARCHIVE_FORMAT_RAW);
    if (is_archive && unpacker->entry)
        unpacker->stream.type = &archive_type;
    else
        unpacker->stream.member = NULL;
    unpacker->stream.is_drained = !unpacker->entry;
    unpacker->stream.is_compressed = is_archive || archive_filter_count(archive) > 1;
    if (archive_filter_count(archive) > 1)
        unpacker->stream.compression = archive_filter_name(archive, 0);
    return status;
}

/* Where the data of a zip's first member starts, or 0. */
static int64_t first_zip_data(struct bytes head)
{
    enum { SIZES_AT = 26, HEADER_BYTES = 30 };
    if (head.size < HEADER_BYTES || !line_starts_with(head, "PK\3\4"))
        return 0;
    uint32_t sizes = load_u32(head.data + SIZES_AT); /* of the name and of the extra field */
    return HEADER_BYTES + (sizes & UINT16_MAX) + (sizes >> 16);
}

enum status unpack_push(struct stream **top)
{
    int64_t data_start = stream_can_seek(*top) ? first_zip_data(stream_ahead(*top)) : 0;
    enum status status = push_reader(top, archives);
    /* Of several zips in one file, libarchive goes straight to the last. */
    const struct unpacker *unpacker = (struct unpacker *)*top;
    if (status == STATUS_OK && data_start > 0 && unpacker->entry &&
        !archive_entry_symlink(unpacker->entry) &&
        archive_filter_bytes(unpacker->archive, -1) > data_start)
        return fail_unpacking(unpacker, "other data comes before it");
    return status != STATUS_OK || (*top)->is_compressed ? status : push_reader(top, compressions);
}
