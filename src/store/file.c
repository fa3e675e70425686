/* file.c: the files that users build, load and inspect. */
#include "store/file.h"

#include "filter/layout.h"
#include "store/image_writer.h"

enum status filter_file_save(const struct filter *filter, const char *path)
{
    struct piece_writer writer;
    return image_writer_save(&(struct image_writer){.filter = filter}, path, MODE_BY_UMASK,
                             &writer);
}

enum status filter_file_load(const char *path, struct filter_memory memory, struct filter **out)
{
    struct piece_reader reader;
    enum status status = piece_reader_open(&reader, path);
    if (status == STATUS_OK)
        status = piece_reader_load(&reader, memory, out);
    piece_reader_close(&reader);
    return status;
}

enum status filter_file_info(const char *path, struct filter_file_info *out)
{
    struct piece_reader reader;
    enum status status = piece_reader_open(&reader, path);
    if (status == STATUS_OK) {
        *out = (struct filter_file_info){
            .format_version = reader.format_version,
            .hash_name = PIECE_HASH_NAME,
            .layout_name = layout_of(filter_spec(reader.outline)->kind)->stored_name,
            .file_bytes = reader.file.size_bytes,
            .outline = reader.outline,
        };
        reader.outline = NULL;
    }
    piece_reader_close(&reader);
    return status;
}
