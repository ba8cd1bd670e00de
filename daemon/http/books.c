// /v1/books: reads a book's file into the fields of a `speak` job. A worker parses it, and the daemon keeps nothing.
#include <string.h>

#include "daemon/http/routes.h"
#include "proto/util/text.h"

enum { READERS_AT_ONCE = 2, MAX_NAME_BYTES = 1024 };

static void send_book(Exchange *exchange, Error *error) {
    if (!converter_has_ended(exchange->converter, error) || error->kind != ERROR_NONE) return;
    const Buffer *printed = converter_output(exchange->converter);
    OWNED_JSON cJSON *book = cJSON_ParseWithLength(printed->bytes, printed->size);
    if (!cJSON_IsObject(book))
        fault(error, "latent-worker did not say what the book holds");
    else if (!error_from_json(book, error))
        respond_bytes(&exchange->response, MHD_HTTP_OK, "application/json", printed->bytes, printed->size);
}

void read_book(Exchange *exchange, Error *error) {
    const char *name = exchange_query(exchange, "name");
    const Buffer *file = &exchange->body.raw;
    if (file->size == 0) refuse(error, "the request needs a book's file as its body, and that is empty");
    if (name && (strlen(name) > MAX_NAME_BYTES || !utf8_is_valid(name, strlen(name))))
        refuse(error, "name must be UTF-8 text of at most %d bytes", MAX_NAME_BYTES);
    if (error->kind != ERROR_NONE || converters_count(&exchange->http->converters, "book") >= READERS_AT_ONCE) return;
    exchange_start_converter(exchange, (const char *[]){"book", name && *name ? name : "the book", NULL});
    converter_feed(exchange->converter, file->bytes, file->size);
    converter_end_input(exchange->converter);
    body_discard(&exchange->body);
    exchange->step = send_book;
}
