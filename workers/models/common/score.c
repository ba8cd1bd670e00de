#include "workers/models/common/score.h"

bool score_check_choice(Attempt *attempt) {
    const Job *job = attempt->job;
    if (job->answer && job->picture.count > 0) refuse(&attempt->error, "answer and picture are both given; keep one");
    if (job->tensors.count > 0 && (job->answer || job->picture.count > 0))
        refuse(&attempt->error, "%s and a tensor file are both given; keep one", job->answer ? "answer" : "picture");
    if (!job->answer && job->answer_ends.is_given)
        refuse(&attempt->error, "answer_ends is only for an answer; leave it out");
    return !attempt_failed(attempt);
}

// The logits are both a tensor and its download.
size_t score_memory(const Linear *head) {
    return 2 * sizeof(float) * SCORED_LOGIT_ROWS * head->weight.rows;
}

// The first token has a request of its own, so that the prompt is prefilled and shared as any other is.
bool score_tokens(Attempt *attempt, Sequence *sequence, const Linear *head, int32_t first_id, const int32_t *tokens,
                  int count, Logprobs *logprobs) {
    for (int done = 0, rows; done < count; done += rows) {
        rows = done == 0 ? 1 : min_int(count - done, PREFILL_ROWS);
        if (done > 0) sequence_append(sequence, tokens + done - 1, rows);
        attempt_enter(attempt, logprobs->count == 0 ? "prompt" : "scoring");
        Request request = {
            {sequence}, .head = head, .first_id = first_id, .logprobs = logprobs, .given = {tokens + done, rows}};
        if (!attempt_run(attempt, &request)) return false;
        attempt_progress(attempt, "token", logprobs->count, logprobs->count + count - done - rows, UNKNOWN_FRACTION);
    }
    return !attempt_failed(attempt);
}

void score_and_finish(Attempt *attempt, Sequence *sequence, const Linear *head, int32_t first_id,
                      const TokenIds *tokens) {
    OWNED_LOGPROBS Logprobs logprobs = {.is_wanted = true};
    if (score_tokens(attempt, sequence, head, first_id, tokens->ids, tokens->count, &logprobs))
        score_finish(attempt, &logprobs);
}

void score_finish(Attempt *attempt, const Logprobs *logprobs) {
    tensor_file_output(attempt, (TensorFile){.logprobs = *logprobs});
    attempt_finish(attempt);
}
