// The client's smaller inputs: a job's segments, a saved chat and its history, an earlier manifest, the values of
// --sweep, and a model's address on the hub.
#include <string.h>

#include "client/chat/conversation.h"
#include "client/chat/history.h"
#include "client/hub/address.h"
#include "client/job/sweep_option.h"
#include "client/output/batch/manifest.h"
#include "proto/job/sweep.h"
#include "proto/sound/subtitles.h"
#include "proto/sound/tags.h"
#include "tests/fuzz/support.h"

// In two pieces, as a line may be split between them.
static void visit_segments(const char *bytes, size_t size, SegmentVisitor *visit, void *context) {
    Error error = {0};
    SegmentParser parser = {visit, .context = context};
    outcome(segment_parser_feed(&parser, bytes, size / 2, &error) &&
                segment_parser_feed(&parser, bytes + size / 2, size - size / 2, &error),
            &error);
    segment_parser_release(&parser);
}

static void read_segments(const char *bytes, size_t size) {
    for (int is_vtt = 0; is_vtt <= 1; is_vtt++) {
        Subtitles subtitles = {.is_vtt = is_vtt};
        visit_segments(bytes, size, subtitles_add, &subtitles);
        buffer_clear(&subtitles.text);
    }
    OWNED_JSON cJSON *job = cJSON_Parse("{\"record\": {\"job\": {\"contents\": [{\"title\": \"I\"}, {}]}}}");
    OWNED_JSON cJSON *chapters = cJSON_CreateArray();
    visit_segments(bytes, size, chapters_add, chapters);
    chapters_finish(chapters, job, 60);
}

static void continue_chat(const char *bytes, size_t size) {
    Error error = {0};
    write_file("chats/last/conversation.json", bytes, size);
    write_file("chats/last/a.png", "", 0);
    Conversation conversation;
    if (outcome(conversation_open_latest(&conversation, "chats", &error), &error)) {
        const cJSON *turns = json_get(conversation.job, "messages"), *turn;
        cJSON_ArrayForEach (turn, turns) assert(utf8_is_valid(turn_text(turn), strlen(turn_text(turn))));
        if (turns_drop_answer(conversation.job)) turns_drop_last(conversation.job);
        turns_add(conversation.job, "user", "Why?", NULL);
    }
    conversation_close(&conversation);

    write_file("history", bytes, size);
    OWNED_STRINGS StringList history = history_read("history");
}

static void replace_manifest(const char *bytes, size_t size) {
    Error error = {0};
    write_file("results/" MANIFEST_NAME, bytes, size);
    Manifest manifest = manifest_new("b1", 2, 3);
    outcome(manifest_save(&manifest, "results", false, &error), &error);
    manifest_release(&manifest);
}

// Each line is one --sweep.
static void read_sweep(const char *text) {
    Error error = {0};
    Arguments arguments = {0};
    OWNED_TEXT char *lines = must_copy(text);
    for (char *rest = lines; rest;) string_list_add(&arguments.values[OPTION_SWEEP], strsep(&rest, "\n"));
    OWNED_JSON cJSON *sweep = sweep_option_read(&arguments, &error);
    arguments_release(&arguments);
    if (!outcome(sweep, &error)) return;
    OWNED_JSON cJSON *last = sweep_setting(sweep, sweep_setting_count(sweep) - 1);
    OWNED_TEXT char *label = sweep_setting_text(last);
    assert(cJSON_GetArraySize(last) == cJSON_GetArraySize(sweep) && label);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    read_segments((const char *)bytes, size);
    continue_chat((const char *)bytes, size);
    replace_manifest((const char *)bytes, size);
    OWNED_TEXT char *text = input_text(bytes, size);
    read_sweep(text);
    Address address = address_parse(text, "https://hub.example");
    address_release(&address);
    return 0;
}
