// Drawing for the `image_generation` tool of /v1/responses.
#pragma once

#include "daemon/http/openai/response_writer.h"

// Goes on as /v1/images does with the exchange's body, but hands the pictures to the writer, which it takes.
void draw_for_response(Exchange *exchange, const char *task, ResponseWriter *writer, Error *error);
