#include "workers/models/common/text/chat.h"

#include <string.h>

#include "proto/job/content_parts.h"
#include "proto/util/units.h"

cJSON *chat_turn(const char *role, const char *content) {
    cJSON *turn = cJSON_CreateObject();
    json_set_text(turn, "role", role);
    json_set_text(turn, "content", content);
    return turn;
}

static int count_image_parts(const cJSON *turns) {
    int count = 0;
    const cJSON *turn, *part;
    cJSON_ArrayForEach (turn, turns) {
        const cJSON *content = json_get(turn, "content");
        cJSON_ArrayForEach (part, content)
            if (chat_part_is_picture(part)) count++;
    }
    return count;
}

static int count_tags(const cJSON *turns) {
    int count = 0;
    const cJSON *turn;
    cJSON_ArrayForEach (turn, turns)
        for (const char *at = json_text(turn, "content", ""); (at = strstr(at, PICTURE_TAG)); at++) count++;
    return count;
}

static const cJSON *last_turn(const cJSON *turns) {
    return turns && turns->child ? turns->child->prev : NULL;
}

static bool is_blank_answer(const cJSON *turn) {
    const char *text = json_text(turn, "content", NULL);
    return json_text_is(turn, "role", "assistant") && text && !text[strspn(text, " \t\r\n")];
}

static const cJSON *last_turn_but_blank_answers(const cJSON *turns) {
    const cJSON *last = NULL, *turn;
    cJSON_ArrayForEach (turn, turns)
        if (!is_blank_answer(turn)) last = turn;
    return last;
}

bool chat_continues_answer(const Job *job) {
    return !job->prompt && json_text_is(last_turn_but_blank_answers(job->messages), "role", "assistant");
}

static bool has_user_turn(const cJSON *turns) {
    const cJSON *turn;
    cJSON_ArrayForEach (turn, turns)
        if (json_text_is(turn, "role", "user")) return true;
    return false;
}

cJSON *chat_turns(Attempt *attempt) {
    const cJSON *messages = attempt->job->messages;
    cJSON *turns = messages ? cJSON_Duplicate(messages, true) : cJSON_CreateArray();
    if (attempt->job->prompt) cJSON_AddItemToArray(turns, chat_turn("user", attempt->job->prompt));
    while (is_blank_answer(last_turn(turns))) cJSON_Delete(cJSON_DetachItemViaPointer(turns, turns->child->prev));
    if (!turns->child) refuse_field(&attempt->error, "messages", "there is nothing to answer; add a prompt");
    if (chat_continues_answer(attempt->job) && cJSON_IsArray(json_get(last_turn(turns), "content")))
        refuse_field(&attempt->error, "messages",
                     "the assistant's last turn has a picture, so it cannot be continued; add a prompt");
    int parts = count_image_parts(turns), pictures = attempt->job->images.count;
    if (pictures > 0 && parts == 0 && !has_user_turn(turns))
        refuse_field(&attempt->error, "messages",
                     "the pictures belong in a turn of the user's, and there is none; add a prompt");
    if (parts > 0 && parts != pictures)
        refuse(&attempt->error,
               "messages has %d image part%s, but the job has %d picture%s; give one for each, or none", parts,
               plural(parts), pictures, plural(pictures));
    return turns;
}

static void add_tagged_text(cJSON *parts, const char *text) {
    for (const char *tag; (tag = strstr(text, PICTURE_TAG)); text = tag + strlen(PICTURE_TAG)) {
        OWNED_TEXT char *before = must_format("%.*s", (int)(tag - text), text);
        parts_add_text(parts, before, "");
        parts_add_picture(parts);
    }
    parts_add_text(parts, text, "");
}

static void add_picture(cJSON *parts, const char *separator) {
    parts_add_picture(parts);
    parts_add_text(parts, separator, "");
}

cJSON *chat_turns_in_parts(Attempt *attempt, const char *separator) {
    cJSON *turns = chat_turns(attempt), *turn;
    int unplaced = count_image_parts(turns) > 0 ? 0 : attempt->job->images.count;
    int tags = unplaced > 0 ? count_tags(turns) : 0;
    if (tags > 0 && tags != unplaced)
        refuse(&attempt->error,
               "the prompt has " PICTURE_TAG " %d time%s, but the job has %d picture%s; give one for each, or none",
               tags, plural(tags), unplaced, plural(unplaced));
    if (attempt->error.kind != ERROR_NONE) {
        cJSON_Delete(turns);
        return cJSON_CreateArray();
    }
    cJSON_ArrayForEach (turn, turns) {
        const cJSON *content = json_get(turn, "content"), *part;
        cJSON *parts = cJSON_CreateArray();
        for (; tags == 0 && unplaced > 0 && json_text_is(turn, "role", "user"); unplaced--)
            add_picture(parts, separator);
        if (tags > 0)
            add_tagged_text(parts, json_text(turn, "content", ""));
        else
            parts_add_text(parts, json_text(turn, "content", ""), "");
        cJSON_ArrayForEach (part, content) {
            if (chat_part_is_picture(part))
                add_picture(parts, separator);
            else
                parts_add_text(parts, json_text(part, "text", ""), "");
        }
        if (!parts_last_text(parts)) cJSON_AddItemToArray(parts, part_of_text(""));
        json_set(turn, "content", parts);
    }
    return turns;
}

void chat_reopen_answer(const Job *job, MarkedText *prompt) {
    if (!chat_continues_answer(job)) return;
    while (prompt->size > 0 && !prompt->marked[prompt->size - 1]) prompt->text[--prompt->size] = '\0';
}

bool chat_render_with_pictures(Attempt *attempt, const ChatTemplate *template, MarkedText *prompt) {
    OWNED_JSON cJSON *turns = chat_turns_in_parts(attempt, "");
    if (attempt_failed(attempt) || !chat_template_render(template, turns, prompt, &attempt->error)) return false;
    chat_reopen_answer(attempt->job, prompt);
    int tags = 0, pictures = attempt->job->images.count;
    for (size_t at = 0; (at = prompt_find(prompt, PICTURE_TAG, at)) < prompt->size; at++) tags++;
    return tags == pictures ||
           refuse(&attempt->error, "%s places %d of the job's %d pictures; use the published model's template",
                  chat_template_path(template), tags, pictures);
}

// Text is encoded up to the next picture as one string, since whitespace can merge across its pieces.
bool chat_ids(const Tokenizer *tokenizer, Attempt *attempt, const cJSON *turns, int picture_rows, TokenIds *ids) {
    const cJSON *turn, *part;
    cJSON_ArrayForEach (turn, turns) {
        OWNED_MARKED_TEXT MarkedText text = {0};
        OWNED_TEXT char *opening = must_format(START_OF_TURN "%s\n", json_text(turn, "role", ""));
        marked_text_add(&text, opening, false);
        marked_text_add(&text, json_text(turn, "content", ""), true);
        const cJSON *parts = json_get(turn, "content");
        cJSON_ArrayForEach (part, parts) {
            marked_text_add(&text, json_text(part, "text", ""), true);
            if (chat_part_is_picture(part) &&
                !prompt_encode_before_picture(tokenizer, attempt, &text, picture_rows, ids))
                return false;
        }
        if (!turn->next && chat_continues_answer(attempt->job)) return prompt_encode(tokenizer, attempt, &text, ids);
        marked_text_add(&text, END_OF_TURN "\n", false);
        if (!prompt_encode(tokenizer, attempt, &text, ids)) return false;
    }
    return tokenizer_encode(tokenizer, START_OF_TURN "assistant\n", ids, &attempt->error);
}
