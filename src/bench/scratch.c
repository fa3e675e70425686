/* scratch.c: temporary files. */
#include "bench/scratch.h"

#include <ftw.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

enum { MAX_NAME_BYTES = 32, MAX_OPEN_DIRS = 8, DAY_S = 24 * 3600 };

enum status scratch_make(struct scratch_path *dir, const char *parent)
{
    if (dir->text[0])
        return STATUS_OK;
    struct scratch_path made;
    snprintf(made.text, sizeof made.text - MAX_NAME_BYTES, "%s/filterd-bench-XXXXXX", parent);
    if (!mkdtemp(made.text))
        return fail_errno("make a directory in %s", text_quote(bytes_of(parent)).text);
    *dir = made;
    return STATUS_OK;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    (void)info, (void)type, (void)place;
    return remove(path);
}

void scratch_remove(struct scratch_path *dir)
{
    if (dir->text[0])
        nftw(dir->text, remove_entry, MAX_OPEN_DIRS, FTW_DEPTH | FTW_PHYS);
    dir->text[0] = '\0';
}

struct scratch_path scratch_file(const struct scratch_path *dir, const char *name)
{
    struct scratch_path path;
    snprintf(path.text, sizeof path.text, "%.*s/%.*s", PATH_MAX - MAX_NAME_BYTES, dir->text,
             MAX_NAME_BYTES - 2, name);
    return path;
}

static bool sign_itself(X509 *certificate, EVP_PKEY *key)
{
    X509_NAME *name = X509_get_subject_name(certificate);
    X509_EXTENSION *address = X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name, "IP:127.0.0.1");
    bool is_signed = address && X509_set_version(certificate, X509_VERSION_3) &&
                     X509_gmtime_adj(X509_getm_notBefore(certificate), -DAY_S) &&
                     X509_gmtime_adj(X509_getm_notAfter(certificate), DAY_S) &&
                     X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                                (const unsigned char *)"localhost", -1, -1, 0) &&
                     X509_set_issuer_name(certificate, name) && X509_set_pubkey(certificate, key) &&
                     X509_add_ext(certificate, address, -1) &&
                     X509_sign(certificate, key, EVP_sha256());
    X509_EXTENSION_free(address);
    return is_signed;
}

enum status scratch_write_certificate(const char *path)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return fail_errno("create a certificate");
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    bool is_written = key && certificate && sign_itself(certificate, key) &&
                      PEM_write_X509(file, certificate) &&
                      PEM_write_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return fclose(file) == 0 && is_written ? STATUS_OK
                                           : fail_with(STATUS_IO, "cannot write a certificate");
}
