#include "workers/models/common/text/answer.h"

#include "workers/models/common/text/text_stream.h"

const Field ANSWER_ENDS_FIELD = {
    JOB(answer_ends, OPTIONAL_BOOLEAN),
    .help = "false scores only the start of an answer; otherwise the token that ends it is scored too"};

// The template has already written that space before an answer that is continued.
static bool owes_first_space(const Attempt *attempt, const TextModel *text) {
    return text->drops_first_space && !chat_continues_answer(attempt->job);
}

bool answer_given_tokens(Attempt *attempt, const TextModel *text, TokenIds *tokens) {
    const Job *job = attempt->job;
    if (!score_check_choice(attempt)) return false;
    if (!job->answer) {
        TensorFileLayout layout = {"[tokens]", SHAPE(1), SHAPE(text->language.context),
                                   min_int(text->language.embeddings.rows, text->language.head.weight.rows)};
        tensor_file_read_ids(attempt, layout, tokens);
        return !attempt_failed(attempt);
    }
    OWNED_TEXT char *written =
        must_format("%s%s", owes_first_space(attempt, text) && *job->answer ? " " : "", job->answer);
    if (!prompt_encode_text(text->tokenizer, attempt, written, tokens)) return false;
    int32_t stop = text->stops.ids[text->stops.count - 1];
    if (!job->answer_ends.is_given || job->answer_ends.value) token_ids_add(tokens, stop);
    for (int i = 0; i < tokens->count; i++)
        if (tokens->ids[i] < 0 || tokens->ids[i] >= text->language.head.weight.rows)
            return refuse(&attempt->error, "the answer has token %d, which the model's head lacks", tokens->ids[i]);
    return tokens->count > 0 ||
           refuse_field(&attempt->error, "answer", "answer is empty and does not end, so there is nothing to score");
}

bool answer_check_fit(Attempt *attempt, const LanguageModel *language, int prompt_length, int count) {
    return prompt_length + count <= language->context ||
           refuse(&attempt->error,
                  "prompt%s takes %d positions and the answer %d more, past the model's context of %d; shorten one of "
                  "them",
                  attempt->job->images.count ? ", with its images," : "", prompt_length, count, language->context);
}

static bool fit_given_tokens(Attempt *attempt, const TextModel *text, int prompt_length, TokenIds *tokens) {
    return answer_given_tokens(attempt, text, tokens) &&
           answer_check_fit(attempt, &text->language, prompt_length, tokens->count);
}

// The job's max_tokens within the context. A prompt that leaves no room is refused.
static int room_for_answer(Attempt *attempt, const TextModel *text, int prompt_length) {
    int context = text->language.context, room = job_max_tokens(attempt->job, prompt_length, context);
    if (room < 1)
        refuse(&attempt->error, "prompt%s takes %d positions, which fill the model's context of %d; shorten it",
               attempt->job->images.count ? ", with its images," : "", prompt_length, context);
    return max_int(room, 0);
}

bool answer_admit(Attempt *attempt, const TextModel *text, int prompt_length) {
    const LanguageModel *language = &text->language;
    if (!job_scores(attempt->job)) {
        int length = prompt_length + room_for_answer(attempt, text, prompt_length);
        return attempt_admit(attempt, sequence_memory(attempt->ops, language, length, PREFILL_ROWS));
    }
    OWNED_IDS TokenIds given = {0};
    return fit_given_tokens(attempt, text, prompt_length, &given) &&
           attempt_admit(attempt, sequence_memory(attempt->ops, language, prompt_length + given.count, PREFILL_ROWS) +
                                      score_memory(&language->head));
}

void answer_prompt(Attempt *attempt, const TextModel *text, const TokenIds *prompt, Tensor embeddings) {
    OWNED_IDS TokenIds given = {0};
    int max_tokens = 0;
    if (job_scores(attempt->job))
        fit_given_tokens(attempt, text, prompt->count, &given);
    else
        max_tokens = room_for_answer(attempt, text, prompt->count);
    if (attempt_failed(attempt)) return;
    trace_ids(attempt, "prompt_ids", prompt->ids, prompt->count);
    OWNED_SEQUENCE Sequence sequence = sequence_new(attempt->ops, &text->language);
    sequence_append_prompt(&sequence, prompt, embeddings);
    if (job_scores(attempt->job))
        score_and_finish(attempt, &sequence, &text->language.head, 0, &given);
    else
        answer_decode(attempt, text, &sequence, max_tokens);
}

// An answer or a thought, so far.
typedef struct {
    const TextModel *text;
    TokenIds ids;
    Logprobs *logprobs;
    TextStream stream;
} Answer;

static void answer_free(Answer *answer) {
    token_ids_clear(&answer->ids);
}

// Reports token number `index`, unless it is a stop, and returns what it adds to the text.
static const char *take_token(Attempt *attempt, const Answer *answer, int index, size_t *size) {
    const TextModel *text = answer->text;
    bool drops_space = index == 0 && owes_first_space(attempt, text);
    if (!text_model_stops_at(text, answer->ids.ids[index]))
        text_stream_report_token(&answer->stream, attempt, text->tokenizer, answer->logprobs, index, drops_space);
    const char *bytes = text_model_bytes(text, answer->ids.ids[index], size);
    if (!drops_space || *size == 0 || *bytes != ' ') return bytes;
    --*size;
    return bytes + 1;
}

// Prefilling a checkpoint's tokens gives the bytes that decoding them did. Their text has been streamed already.
static bool resume(Attempt *attempt, Answer *answer, int max_tokens) {
    if (!checkpoint_load_ids(attempt, "ids", max_tokens - 1, answer->text->language.embeddings.rows, &answer->ids) ||
        !logprobs_restore(attempt, answer->ids.count, answer->logprobs))
        return false;
    for (int i = 0; i < answer->ids.count; i++) {
        size_t size;
        const char *bytes = take_token(attempt, answer, i, &size);
        text_stream_skip(&answer->stream, bytes, size);
    }
    return true;
}

// Samples the next token, and appends it to both.
static bool decode_token(Attempt *attempt, Sequence *sequence, Answer *answer) {
    OWNED Tensor so_far = tensor_indices(attempt->ops, answer->ids.ids, answer->ids.count);
    Request request = {{sequence},
                       .head = &answer->text->language.head,
                       .sampling = job_sampling(attempt->job, answer->ids.count),
                       .logprobs = answer->logprobs};
    request.sampling.penalised = request.sampling.generated = so_far;
    if (!attempt_run(attempt, &request)) return false;
    trace_matrix(attempt, "hidden", UNNUMBERED, sequence->output);
    trace_matrix(attempt, "logits", UNNUMBERED, sequence->logits);
    trace_ids(attempt, "text_ids", &request.token, 1);
    sequence_append_token(sequence, request.token);
    token_ids_add(&answer->ids, request.token);
    return true;
}

typedef enum { ANSWER, THOUGHT } AnswerKind;

static bool decode(Attempt *attempt, const TextModel *text, Sequence *sequence, int max_tokens, AnswerKind kind,
                   Logprobs *logprobs) {
    const char *noun = kind == THOUGHT ? "thought" : "answer";
    int prompt_length = sequence->tokens.count, context = text->language.context;
    __attribute__((cleanup(answer_free))) Answer answer = {text, .logprobs = logprobs};
    const TokenIds *ids = &answer.ids;
    if (!resume(attempt, &answer, max_tokens)) return false;
    sequence_append(sequence, ids->ids, ids->count);
    if (kind == ANSWER) attempt_usage(attempt, sequence, prompt_length, ids->count, false);

    bool has_stopped = false;
    for (bool is_last = false; !is_last;) {
        attempt_enter(attempt, sequence_pending(sequence) > 1 ? "prompt" : noun);
        if (!decode_token(attempt, sequence, &answer)) break;
        has_stopped = text_model_stops_at(text, ids->ids[ids->count - 1]);
        is_last = has_stopped || ids->count == max_tokens;
        size_t size;
        const char *bytes = take_token(attempt, &answer, ids->count - 1, &size);
        attempt_progress(attempt, "token", ids->count, max_tokens, UNKNOWN_FRACTION);
        text_stream_write(&answer.stream, attempt, bytes, size, is_last);
        double fraction = kind == THOUGHT ? 0 : (double)ids->count / max_tokens;
        if (!is_last) logprobs_checkpoint_ids(attempt, fraction, "ids", ids, *logprobs);
    }
    attempt_keep(attempt, sequence);

    if (!has_stopped) answer_notice_cut(attempt, noun, sequence->tokens.count, context, max_tokens);
    if (kind == ANSWER) attempt_usage(attempt, sequence, prompt_length, ids->count, !has_stopped);
    return !attempt_failed(attempt);
}

void answer_decode(Attempt *attempt, const TextModel *text, Sequence *sequence, int max_tokens) {
    OWNED_LOGPROBS Logprobs logprobs = logprobs_begin(attempt);
    if (!decode(attempt, text, sequence, max_tokens, ANSWER, &logprobs)) return;
    tensor_file_keep(attempt, (TensorFile){.logprobs = logprobs});
    attempt_finish(attempt);
}

bool answer_think(Attempt *attempt, const TextModel *text, Sequence *sequence, int max_tokens, Logprobs *logprobs) {
    return decode(attempt, text, sequence, max_tokens, THOUGHT, logprobs);
}

void answer_notice_cut(Attempt *attempt, const char *noun, int length, int context, int max_tokens) {
    if (length >= context)
        attempt_notice(attempt, "the %s was cut at the model's context, %d", noun, context);
    else
        attempt_notice(attempt, "the %s was cut at max_tokens, %d", noun, max_tokens);
}
