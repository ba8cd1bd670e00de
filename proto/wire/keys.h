// CURVE keys, in hexadecimal, and the invitation that hands one out.
#pragma once

#include "proto/util/digest.h"
#include "proto/util/error.h"

#define INVITATION_SCHEME "latent://"

enum { KEY_BYTES = 32, DEFAULT_PORT = 7447, MAX_HOST_BYTES = 255 };

typedef Digest Key;

typedef struct {
    Key public, secret;
} KeyPair;

KeyPair key_pair_of(Key secret);
Key key_from_bytes(const uint8_t bytes[KEY_BYTES]);
bool key_to_bytes(const char *hex, uint8_t bytes[KEY_BYTES]);

// A host and a port. The host is a name, an IPv4 address, or an IPv6 address in brackets.
typedef struct {
    char host[MAX_HOST_BYTES + 1];
    int port;
} Endpoint;

bool endpoint_equal(const Endpoint *a, const Endpoint *b);

// Parses HOST, PORT or HOST:PORT. A part that is left out keeps its value. Errors call the text `name`.
bool endpoint_parse(const char *text, const char *name, Endpoint *endpoint, Error *error);

// Returns "tcp://HOST:PORT/KEY": where a listener is, and the public key that it must prove. The caller frees it.
char *tcp_address(const char *host, int port, const char *key);
// Returns the key in such an address, or NULL for any other kind of address.
const char *tcp_address_key(const char *address);

typedef struct {
    Endpoint coordinator;
    Key coordinator_key;
    KeyPair own;
} Invitation;

// Returns the invitation as a URL, which holds the secret key and so must not appear in errors. The caller frees it.
char *invitation_url(const Invitation *invitation);
// Reads an invitation from a URL, or from a file that holds the URL. A world-readable file is refused.
bool invitation_read(Invitation *invitation, const char *url_or_path, const char *name, Error *error);
// Overwrites the secret key in a process's argument, which every user of the machine can read.
void invitation_conceal(char *url_or_path);
