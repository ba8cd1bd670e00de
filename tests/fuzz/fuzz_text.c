// A prompt on its way to a model or a terminal: repaired, cut into segments of speech, and cleaned as a caption.
#include <string.h>

#include "proto/util/text.h"
#include "tests/fuzz/support.h"
#include "workers/formats/text/caption.h"
#include "workers/formats/text/prose_0_1_0.h"
#include "workers/formats/text/segmenter.h"

static bool is_text(const char *text) {
    return utf8_is_valid(text, strlen(text));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static CaptionRules *rules;
    Error error = {0};
    if (!rules) rules = caption_rules_new(&error);
    OWNED_TEXT char *text = utf8_repair((const char *)bytes, size, NULL);
    OWNED_TEXT char *escaped = text_escape((const char *)bytes, size, ESCAPE_ALL);
    assert(is_text(text) && is_text(escaped) && !strchr(escaped, '\033'));

    Prose prose = {0};
    prose_add_split_0_1_0(&prose, text);
    outcome(prose_add_split(&prose, text, &error), &error);
    for (int i = 0; i < prose.count; i++) assert(*prose.segments[i].text && is_text(prose.segments[i].text));
    prose_clear(&prose);

    OWNED_TEXT char *caption = caption_clean(rules, text, &error);
    if (outcome(caption, &error)) assert(is_text(caption));
    return 0;
}
