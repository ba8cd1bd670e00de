#include "proto/wire/keys.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/util/encoding.h"
#include "proto/util/text.h"
#include "proto/util/units.h"

#define DIGITS "0123456789"
#define NAME_LETTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"
#define BLANKS " \t\r\n"
#define TOKEN_VARIANT sodium_base64_VARIANT_URLSAFE_NO_PADDING

enum { MAX_INVITATION_FILE_BYTES = 1 << 20 };

Key key_from_bytes(const uint8_t bytes[KEY_BYTES]) {
    Key key;
    sodium_bin2hex(key.hex, sizeof key.hex, bytes, KEY_BYTES);
    return key;
}

bool key_to_bytes(const char *hex, uint8_t bytes[KEY_BYTES]) {
    return is_digest(hex) && sodium_hex2bin(bytes, KEY_BYTES, hex, DIGEST_LENGTH, NULL, NULL, NULL) == 0;
}

KeyPair key_pair_of(Key secret) {
    uint8_t secret_bytes[KEY_BYTES], public_bytes[KEY_BYTES];
    if (!key_to_bytes(secret.hex, secret_bytes) || crypto_scalarmult_base(public_bytes, secret_bytes) != 0) abort();
    return (KeyPair){key_from_bytes(public_bytes), secret};
}

bool endpoint_equal(const Endpoint *a, const Endpoint *b) {
    return strcmp(a->host, b->host) == 0 && a->port == b->port;
}

static size_t host_length(const char *text) {
    if (*text != '[') return *text == '*' ? 1 : strspn(text, NAME_LETTERS);
    size_t inner = strspn(text + 1, DIGITS "abcdefABCDEF:.");
    return text[1 + inner] == ']' ? inner + 2 : 0;
}

bool endpoint_parse(const char *text, const char *name, Endpoint *endpoint, Error *error) {
    bool is_port = *text && !text[strspn(text, DIGITS)];
    size_t length = is_port ? 0 : host_length(text);
    const char *port = is_port ? text : NULL;
    if (text[length] == ':') port = text + length + 1;
    if (!*text || length > MAX_HOST_BYTES || (port ? strpbrk(port, ":/") != NULL : text[length] != '\0'))
        return refuse(error, "%s must be HOST, PORT or HOST:PORT, with an IPv6 address in brackets, not \"%.60s\"",
                      name, text);
    if (length > 0) snprintf(endpoint->host, sizeof endpoint->host, "%.*s", (int)length, text);
    OWNED_TEXT char *subject = must_format("the port of %s", name);
    return !port || parse_whole(port, subject, 0, UINT16_MAX, &endpoint->port, error);
}

char *tcp_address(const char *host, int port, const char *key) {
    return must_format("tcp://%s:%d/%s", host, port, key);
}

const char *tcp_address_key(const char *address) {
    return text_starts_with(address, "tcp://") ? strrchr(address, '/') + 1 : NULL;
}

char *invitation_url(const Invitation *invitation) {
    uint8_t keys[2 * KEY_BYTES];
    char token[sodium_base64_ENCODED_LEN(sizeof keys, TOKEN_VARIANT)];
    if (!key_to_bytes(invitation->coordinator_key.hex, keys) ||
        !key_to_bytes(invitation->own.secret.hex, keys + KEY_BYTES))
        abort();
    sodium_bin2base64(token, sizeof token, keys, sizeof keys, TOKEN_VARIANT);
    return must_format(INVITATION_SCHEME "%s:%d/%s", invitation->coordinator.host, invitation->coordinator.port, token);
}

// Text around the URL is ignored, because people keep the whole line that `latent invite` printed.
static bool find_invitation(Invitation *invitation, const char *text, const char *source, Error *error) {
    const char *start = strcasestr(text, INVITATION_SCHEME);
    if (!start) return refuse(error, "%s holds no invitation; `latent invite` on the coordinator prints one", source);
    start += strlen(INVITATION_SCHEME);
    if (strcasestr(start, INVITATION_SCHEME)) return refuse(error, "%s holds several invitations; keep one", source);
    OWNED_TEXT char *place = must_format("%.*s", (int)strcspn(start, "/" BLANKS), start);
    const char *token = start + strlen(place);
    if (*token == '/') token++;
    uint8_t keys[2 * KEY_BYTES];
    size_t size = 0;
    if (sodium_base642bin(keys, sizeof keys, token, strcspn(token, BLANKS "\"'"), NULL, &size, NULL, TOKEN_VARIANT) ||
        size != sizeof keys)
        return refuse(error, "the invitation in %s is cut short or changed; copy it again, on one line", source);
    *invitation =
        (Invitation){{.port = DEFAULT_PORT}, key_from_bytes(keys), key_pair_of(key_from_bytes(keys + KEY_BYTES))};
    return endpoint_parse(place, "the invitation's address", &invitation->coordinator, error);
}

bool invitation_read(Invitation *invitation, const char *url_or_path, const char *name, Error *error) {
    if (strstr(url_or_path, "://")) return find_invitation(invitation, url_or_path, name, error);
    struct stat status;
    if (stat(url_or_path, &status) != 0)
        return refuse(error, "%s takes the URL that `latent invite` prints, or a file that holds it; %.60s: %s", name,
                      url_or_path, strerror(errno));
    if (S_ISREG(status.st_mode) && (status.st_mode & S_IROTH))
        return refuse(error, "everyone can read %s, which holds a secret key; chmod o-r it", url_or_path);
    OWNED_TEXT char *text = encoding_read_text(url_or_path, MAX_INVITATION_FILE_BYTES, error);
    return text && find_invitation(invitation, text, url_or_path, error);
}

void invitation_conceal(char *url_or_path) {
    char *key = strstr(url_or_path, "://") ? strrchr(url_or_path, '/') + 1 : NULL;
    if (key) memset(key, 'x', strlen(key));
}
