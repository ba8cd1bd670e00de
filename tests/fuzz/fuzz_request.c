// A client's request, in JSON. Each must get an answer, and no refusal may blame the system.
#include <string.h>

#include "proto/util/text.h"
#include "tests/fuzz/parts/coordinator.h"
#include "tests/fuzz/support.h"

enum { LARGEST_COUNT = 100 }; // larger batches only take longer

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Link *link = coordinator_link();
    OWNED_JSON cJSON *members = input_object(bytes, size);
    OWNED_MESSAGE Message *request = message_from_json(members);
    // The first would start workers, and the second's events would be taken for answers. `submit` stands for it.
    if (request->type == MESSAGE_SCALE || request->type == MESSAGE_RUN) return 0;
    if (json_int(request->header, "count", 0) > LARGEST_COUNT || !link_send(link, NULL, request, &(Error){0})) return 0;
    OWNED_MESSAGE Message *answer = receive(link);
    OWNED_TEXT char *text = cJSON_PrintUnformatted(answer->header);
    assert(utf8_is_valid(text, strlen(text)));
    const char *reason = json_text(answer->header, "error", "");
    if (json_text_is(answer->header, "cause", "system")) log_failure("%s", reason);
    assert(!json_text_is(answer->header, "cause", "system") || strstr(reason, "job "));
    if (answer->type == MESSAGE_ACCEPTED) clear_queue();
    return 0;
}
