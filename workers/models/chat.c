#include "workers/models/chat.h"

cJSON *chat_turn(const char *role, const char *content) {
    cJSON *turn = cJSON_CreateObject();
    json_set_text(turn, "role", role);
    json_set_text(turn, "content", content);
    return turn;
}

cJSON *chat_turns(Attempt *attempt) {
    const cJSON *messages = json_get(attempt->job, "messages");
    cJSON *turns = messages ? cJSON_Duplicate(messages, true) : cJSON_CreateArray();
    if (json_get(attempt->job, "prompt"))
        cJSON_AddItemToArray(turns, chat_turn("user", json_text(attempt->job, "prompt", "")));
    if (!json_text_is(cJSON_GetArrayItem(turns, cJSON_GetArraySize(turns) - 1), "role", "user"))
        refuse(&attempt->error, "the last of the messages is not the user's; add a prompt");
    return turns;
}

bool chat_ids(const Tokenizer *tokenizer, const cJSON *turns, int pictures, int picture_rows, TokenIds *ids,
              Error *error) {
    const cJSON *turn;
    cJSON_ArrayForEach (turn, turns) {
        OWNED_TEXT char *opening = must_format(START_OF_TURN "%s\n", json_text(turn, "role", ""));
        const char *before = opening;
        for (; pictures > 0 && json_text_is(turn, "role", "user"); pictures--, before = "\n") {
            if (!tokenizer_encode(tokenizer, before, ids, error)) return false;
            for (int row = 0; row < picture_rows; row++) token_ids_add(ids, GIVEN_ID);
        }
        // As one string: the newline can merge with the text's own leading whitespace.
        OWNED_TEXT char *rest = must_format("%s%s" END_OF_TURN "\n", before, json_text(turn, "content", ""));
        if (!tokenizer_encode(tokenizer, rest, ids, error)) return false;
    }
    return tokenizer_encode(tokenizer, START_OF_TURN "assistant\n", ids, error);
}
