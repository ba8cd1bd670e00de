// What /v1/responses sends: a `response` with one item, a message or a picture, whole or as the events that build it.
#pragma once

#include "daemon/http/openai/answer.h"

typedef enum { ITEM_MESSAGE, ITEM_PICTURE } ItemKind;

typedef struct ResponseWriter ResponseWriter;

// `request` is the body's members, some of which a response repeats.
ResponseWriter *response_writer_new(Exchange *exchange, const cJSON *request, ItemKind kind);
void response_writer_free(ResponseWriter **writer);

// Call this before anything is sent.
void response_writer_describe(ResponseWriter *writer, const char *model, bool streams);

// Begins the stream, or keeps it alive.
void response_writer_begin(ResponseWriter *writer);

// Sends the answer's unsent text, and ends the response if the answer is over.
void response_writer_add_text(ResponseWriter *writer, Answer *answer);

// Takes an entry of /v1/images with its `output_format`: a partial image, or the picture, which ends the response.
void response_writer_add_picture(ResponseWriter *writer, const cJSON *entry);
