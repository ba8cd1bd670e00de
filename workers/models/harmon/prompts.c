#include "workers/models/harmon/prompts.h"

bool harmon_chat_ids(const Tokenizer *tokenizer, int pictures, int picture_rows, const char *lead, const char *text,
                     TokenIds *ids, Error *error) {
    const char *before = START_OF_TURN "user\n";
    for (int picture = 0; picture < pictures; picture++, before = "\n") {
        if (!tokenizer_encode(tokenizer, before, ids, error)) return false;
        for (int row = 0; row < picture_rows; row++) token_ids_add(ids, PICTURE_ID);
    }
    // As one string: the newline can merge with the text's own leading whitespace.
    OWNED_TEXT char *rest = must_format("%s%s%s" END_OF_TURN "\n" START_OF_TURN "assistant\n", before, lead, text);
    return tokenizer_encode(tokenizer, rest, ids, error);
}
