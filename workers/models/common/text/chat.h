// Conversations: their turns, the places of their pictures, and their token ids in ChatML.
#pragma once

#include "workers/formats/chat/chat_template.h"
#include "workers/models/common/text/prompt.h"

#define START_OF_TURN "<|im_start|>"
#define END_OF_TURN "<|im_end|>"
#define PICTURE_TAG "<image>"

// {role, content}, which the caller frees.
cJSON *chat_turn(const char *role, const char *content);

// Whether the assistant speaks last. Its turn is then continued, and no new one begins.
bool chat_continues_answer(const Job *job);

// The job's `messages` and then its `prompt`, without blank answers at the end. The caller frees them.
cJSON *chat_turns(Attempt *attempt);

// The same, with every turn's content as a list of parts: {type: "text", text} and one {type: "image"} for each of the
// job's pictures, in their order. No two texts are adjacent, and every turn has at least one.
//
// Pictures go where the messages have image parts; or else where the texts have PICTURE_TAG; or else at the start of
// the user's first turn. `separator` follows each picture, except where a tag stood.
cJSON *chat_turns_in_parts(Attempt *attempt, const char *separator);

static inline bool chat_part_is_picture(const cJSON *part) {
    return json_text_is(part, "type", "image");
}

// For an answer that is continued, cuts off what a template wrote after it, as transformers' continue_final_message
// does.
void chat_reopen_answer(const Job *job, MarkedText *prompt);

// Those turns through a chat template, which must write one PICTURE_TAG for each of the job's pictures.
bool chat_render_with_pictures(Attempt *attempt, const ChatTemplate *template, MarkedText *prompt);

// Appends the turns, whose contents are texts or parts, and the start of the answer. A picture is `picture_rows`
// PLACEHOLDER_TOKENs.
bool chat_ids(const Tokenizer *tokenizer, Attempt *attempt, const cJSON *turns, int picture_rows, TokenIds *ids);
