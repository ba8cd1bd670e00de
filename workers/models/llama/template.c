#include "workers/models/llama/template.h"

#include <string.h>

#include "proto/file.h"
#include "proto/text.h"
#include "workers/formats/checkpoint.h"
#include "workers/models/chat.h"

// Some of these are ChatML with more added, which would be silently left out.
static const struct {
    const char *marker, *name;
} OTHER_TEMPLATES[] = {
    {"<|start_header_id|>", "Llama 3's"}, {"[INST]", "Llama 2's or Mistral's"},  {"<|user|>", "Zephyr's"},
    {"<start_of_turn>", "Gemma's"},       {"<｜User｜>", "DeepSeek's"},          {"<|im_sep|>", "Phi 4's"},
    {"<think>", "ChatML with <think>"},   {"bos_token", "one with a bos_token"},
};

static char *read_template(const char *folder, Error *error) {
    size_t size;
    OWNED_TEXT char *own_file = must_format("%s/chat_template.jinja", folder);
    if (file_exists(own_file)) return file_read(own_file, MAX_CONFIG_BYTES, &size, error);
    OWNED_TEXT char *path = must_format("%s/tokenizer_config.json", folder);
    OWNED_JSON cJSON *config = file_exists(path) ? json_read_object(path, MAX_CONFIG_BYTES, error) : NULL;
    const cJSON *templates = json_get(config, "chat_template"), *named;
    if (cJSON_IsString(templates)) return must_copy(templates->valuestring);
    cJSON_ArrayForEach (named, templates)
        if (json_text_is(named, "name", "default")) return must_copy(json_text(named, "template", ""));
    refuse(error, "%s has no chat template, so it is not a model for conversation; use its Instruct version", folder);
    return NULL;
}

// Jinja's strings spell some characters with a backslash, or hold them as they are.
static void unescape(char *text) {
    char *to = text;
    for (const char *from = text; *from; from++) {
        bool is_escape = from[0] == '\\' && from[1] && strchr("n'\"", from[1]);
        from += is_escape;
        *to++ = is_escape && *from == 'n' ? '\n' : *from;
    }
    *to = '\0';
}

static bool is_literal(const char *text) {
    static const char *const breaks[] = {"{{", "{%", "' +", "\" +", "'+", "\"+", "' ~", "\" ~", START_OF_TURN};
    for (int i = 0; i < COUNT_OF(breaks); i++)
        if (strstr(text, breaks[i])) return false;
    return true;
}

static char *find_system(const char *template) {
    static const char OPENING[] = START_OF_TURN "system\n";
    for (const char *at = template, *end; (at = strstr(at, OPENING)) && (end = strstr(at, END_OF_TURN)); at = end) {
        const char *start = at + strlen(OPENING);
        OWNED_TEXT char *text = must_format("%.*s", (int)(end - start), start);
        if (is_literal(text)) return utf8_repair(text, strlen(text), NULL);
    }
    return must_copy("");
}

char *template_default_system(const char *folder, Error *error) {
    OWNED_TEXT char *template = read_template(folder, error);
    if (!template) return NULL;
    unescape(template);
    const char *other = strstr(template, START_OF_TURN) && strstr(template, END_OF_TURN) ? NULL : "of an unknown kind";
    for (int i = COUNT_OF(OTHER_TEMPLATES) - 1; i >= 0; i--)
        if (strstr(template, OTHER_TEMPLATES[i].marker)) other = OTHER_TEMPLATES[i].name;
    if (!other) return find_system(template);
    refuse(error, "the chat template in %s is %s, and only plain ChatML is supported, as in SmolLM2 and Qwen2.5",
           folder, other);
    return NULL;
}
