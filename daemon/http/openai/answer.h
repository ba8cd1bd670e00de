// Follows the job that answers a chat or a response: its text up to a stop sequence, its tokens and its usage.
#pragma once

#include "daemon/http/openai/logprobs.h"

typedef struct {
    int64_t job;
    cJSON *stops; // may be NULL
    Buffer text;
    size_t settled, sent; // bytes of the text that no stop sequence can cut any more, and that the client has
    ChatLogprobs logprobs;
    int prompt_tokens, cached_tokens, answer_tokens;
    bool has_usage, is_stopped;
    bool is_cut;  // by max_tokens or the context
    bool is_over; // all of the text is settled
} Answer;

void answer_release(Answer *answer);

// Takes the job's new events. A stop sequence ends the job.
bool answer_follow(Answer *answer, Exchange *exchange, Error *error);

// Whether there is settled text to send, and the client has taken enough of the last.
bool answer_has_news(const Answer *answer, const Exchange *exchange);

// Returns the settled text that has not been sent, which the caller frees, and counts it as sent.
char *answer_take_text(Answer *answer);
// Returns a choice's `logprobs` for the text that has been taken, or NULL unless the request asks for them.
cJSON *answer_take_logprobs(Answer *answer);
