/* lookup.c: asks about text keys twice: of a filter file, in this process, and of a daemon.
 *
 *     cc lookup.c $(pkg-config --cflags --libs filterd) -o lookup
 *     ./lookup words.flt 7379 words apple pear
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <filterd/client.h>
#include <filterd/filter.h>

enum { MAX_KEYS = 64, MAX_KEY_BYTES = 256 };

static void check(enum filterd_status status)
{
    if (status != FILTERD_OK) {
        fprintf(stderr, "lookup: %s\n", filterd_error_message());
        exit(1);
    }
}

int main(int argc, char **argv)
{
    if (argc < 5 || argc - 4 > MAX_KEYS) {
        fprintf(stderr, "Usage: lookup FILE PORT NAME KEY... (at most %d keys)\n", MAX_KEYS);
        return 2;
    }
    char **words = argv + 4;
    size_t n_keys = (size_t)argc - 4;

    /* A batch is its keys back to back, and where each one starts. */
    char data[MAX_KEYS * MAX_KEY_BYTES];
    uint32_t offsets[MAX_KEYS + 1] = {0};
    for (size_t i = 0; i < n_keys; i++) {
        size_t size = strlen(words[i]);
        if (size > MAX_KEY_BYTES) {
            fprintf(stderr, "lookup: a key is longer than %d bytes\n", MAX_KEY_BYTES);
            return 2;
        }
        memcpy(data + offsets[i], words[i], size);
        offsets[i + 1] = offsets[i] + (uint32_t)size;
    }
    struct filterd_keys keys = filterd_keys_offsets(data, offsets, n_keys);
    uint8_t in_file[MAX_KEYS / 8], on_server[MAX_KEYS / 8];

    struct filterd_engine *engine;
    struct filterd_filter *filter;
    check(filterd_engine_open(NULL, &engine));
    check(filterd_filter_open(engine, argv[1], &filter));
    struct filterd_filter_info info;
    filterd_filter_get_info(filter, &info);
    /* Packed keys carry no type: to an int filter, "12345678" would be some other number. */
    if (info.spec.key_type != FILTERD_KEY_TEXT) {
        fprintf(stderr, "lookup: %s does not have text keys\n", argv[1]);
        return 1;
    }
    check(filterd_filter_query(filter, &keys, in_file));
    filterd_filter_close(filter);
    filterd_engine_close(engine);

    struct filterd_client *client;
    struct filterd_client_options options = {.port = (uint16_t)strtoul(argv[2], NULL, 10)};
    check(filterd_client_connect(&options, &client));
    check(filterd_client_assume_keys(client, argv[3], "text"));
    check(filterd_client_query(client, argv[3], &keys, on_server));
    filterd_client_close(client);

    for (size_t i = 0; i < n_keys; i++)
        printf("%s: %s in the file, %s on the server\n", words[i],
               filterd_bit(in_file, i) ? "present" : "absent",
               filterd_bit(on_server, i) ? "present" : "absent");
    return 0;
}
