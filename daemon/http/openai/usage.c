#include "daemon/http/openai/usage.h"

cJSON *usage_add(cJSON *object, int input_tokens, int output_tokens) {
    cJSON *usage = cJSON_AddObjectToObject(object, "usage");
    json_set_number(usage, "input_tokens", input_tokens);
    json_set_number(usage, "output_tokens", output_tokens);
    json_set_number(usage, "total_tokens", (double)input_tokens + output_tokens);
    return usage;
}

void usage_add_uncounted(cJSON *object) {
    json_set(usage_add(object, 0, 0), "input_tokens_details", cJSON_Parse("{\"text_tokens\": 0, \"image_tokens\": 0}"));
}
