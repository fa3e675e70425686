/* TLS: verifying the server, showing a certificate, and full or broken sockets. */
#include "mock.h"

#include "bench/scratch.h"

typedef struct filterd_client_options options;

static struct scratch_path dir, ours, theirs;

static int make_certificates(void **state __attribute__((unused)))
{
    assert_ok(scratch_make(&dir, "."));
    ours = scratch_file(&dir, "ours.pem");
    theirs = scratch_file(&dir, "theirs.pem");
    assert_ok(scratch_write_certificate(ours.text));
    assert_ok(scratch_write_certificate(theirs.text));
    return 0;
}

static int remove_certificates(void **state __attribute__((unused)))
{
    scratch_remove(&dir);
    return 0;
}

static enum filterd_status try_connect(options given, const char *client_ca_file)
{
    struct mock mock = {
        .answer = mock_answer_parity, .pem_file = theirs.text, .client_ca_file = client_ca_file};
    given.password = "secret";
    enum filterd_status status = mock_connect(&mock, given);
    mock_stop(&mock);
    assert_string_equal(mock.transcript, status == FILTERD_OK ? "AUTH secret " : "");
    return status;
}

TEST(the_server_must_be_trusted_and_rightly_named)
{
    const char *ca = theirs.text;
    assert_done(try_connect((options){.tls_ca_file = ca}, NULL));
    assert_done(try_connect((options){.tls_ca_file = ca, .tls_server_name = "localhost"}, NULL));
    assert_fails(try_connect((options){.tls = true}, NULL), FILTERD_DENIED, "self-signed");
    assert_fails(try_connect((options){.tls_ca_file = ours.text}, NULL), FILTERD_DENIED,
                 "certificate is refused");
    assert_fails(try_connect((options){.tls_ca_file = ca, .tls_server_name = "a.example"}, NULL),
                 FILTERD_DENIED, "hostname mismatch");
    assert_fails(try_connect((options){.tls_ca_file = ca, .tls_server_name = "127.0.0.2"}, NULL),
                 FILTERD_DENIED, "address mismatch");
    assert_fails(try_connect((options){.tls_ca_file = ca, .tls_server_name = ""}, NULL),
                 FILTERD_INVALID, "server name");
}

TEST(unusable_files_are_named)
{
    assert_fails(try_connect((options){.tls_ca_file = "missing.pem"}, NULL), FILTERD_INVALID,
                 "'missing.pem': No such file");
    assert_fails(try_connect((options){.tls_key_file = ours.text}, NULL), FILTERD_INVALID,
                 "needs its certificate");
    assert_fails(
        try_connect((options){.tls_cert_file = ours.text, .tls_key_file = theirs.text}, NULL),
        FILTERD_INVALID, "cannot use the key");
}

TEST(a_client_certificate_is_shown_and_its_lack_fails_the_connect)
{
    assert_done(
        try_connect((options){.tls_ca_file = theirs.text, .tls_cert_file = ours.text}, ours.text));
    struct mock mock = {
        .answer = mock_answer_parity, .pem_file = theirs.text, .client_ca_file = ours.text};
    assert_fails(mock_connect(&mock, (options){.tls_ca_file = theirs.text}), FILTERD_DENIED,
                 "certificate required");
    mock_stop(&mock);
}

TEST(a_deep_pipeline_does_not_deadlock)
{
    struct mock mock = {.answer = mock_answer_parity, .pem_file = theirs.text};
    assert_done(mock_connect(&mock, (options){.tls_ca_file = theirs.text}));
    check_deep_pipeline(mock.client);
    mock_stop(&mock);
}

TEST(a_hangup_raises_no_signal)
{
    struct mock mock = {SCRIPT("+PONG\r\n"), .pem_file = theirs.text};
    assert_done(mock_connect(&mock, (options){.tls_ca_file = theirs.text}));
    enum filterd_status status = FILTERD_OK;
    while (status == FILTERD_OK)
        status = filterd_client_send(mock.client, 1, (const char *[]){"PING"}, NULL);
    assert_int_equal(status, FILTERD_IO);
    mock_stop(&mock);
}

TEST(a_server_without_tls_gets_no_plain_text)
{
    struct mock silent = {.is_deaf = true};
    assert_fails(mock_connect(&silent, (options){.tls_ca_file = theirs.text, .timeout_ms = 100}),
                 FILTERD_TIMEOUT, "in time");
    mock_stop(&silent);

    struct mock plain = {.greeting = "-ERR unknown command\r\n"};
    assert_int_equal(mock_connect(&plain, (options){.tls_ca_file = theirs.text}), FILTERD_IO);
    mock_stop(&plain);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_server_must_be_trusted_and_rightly_named),
        cmocka_unit_test(unusable_files_are_named),
        cmocka_unit_test(a_client_certificate_is_shown_and_its_lack_fails_the_connect),
        cmocka_unit_test(a_deep_pipeline_does_not_deadlock),
        cmocka_unit_test(a_hangup_raises_no_signal),
        cmocka_unit_test(a_server_without_tls_gets_no_plain_text),
    };
    return cmocka_run_group_tests(tests, make_certificates, remove_certificates);
}
