// The text role's part of Chameleon's tasks. The other roles' parts are in common/image/vq.c.
//
// A job goes on from a checkpoint by running the same loops, which take the saved tokens in place of sampling.
#include <math.h>
#include <string.h>

#include "proto/util/units.h"
#include "workers/models/chameleon/chameleon.h"
#include "workers/models/common/text/text_stream.h"

#define TEXT_TEMPERATURE 1.0F
#define PICTURE_TEMPERATURE 0.7F

static void append_text(Attempt *attempt, const Chameleon *model, const char *text, TokenIds *ids) {
    int first = ids->count, tags = 0;
    prompt_encode_text(model->tokenizer, attempt, text, ids);
    for (int i = first; i < ids->count; i++)
        if (ids->ids[i] == model->picture_tag) tags++;
    if (tags > 0)
        refuse(&attempt->error,
               "the prompt has " PICTURE_TAG
               " %d time%s, but the job has 0 pictures to place there; give one for each, or leave out control_tokens",
               tags, plural(tags));
}

// With a placeholder for each code of a picture. The model knows no roles, and only where a turn ends.
static TokenIds tokenize(Attempt *attempt, const Chameleon *model) {
    const ChameleonParams *params = attempt->job->params;
    TokenIds ids = {0};
    token_ids_add(&ids, model->bos);
    OWNED_JSON cJSON *turns = chat_turns_in_parts(attempt, "");
    const cJSON *turn, *part;
    cJSON_ArrayForEach (turn, turns) {
        if (json_text_is(turn, "role", "system"))
            refuse(&attempt->error, "this model takes no system message; put it in the user's first turn");
        const cJSON *parts = json_get(turn, "content");
        cJSON_ArrayForEach (part, parts) {
            if (!chat_part_is_picture(part)) {
                append_text(attempt, model, json_text(part, "text", ""), &ids);
                continue;
            }
            token_ids_add(&ids, model->picture_start);
            for (int i = 0; i < model->side * model->side; i++) token_ids_add(&ids, PLACEHOLDER_TOKEN);
            token_ids_add(&ids, model->picture_end);
        }
        if (turn->next || (params->end_turn && !chat_continues_answer(attempt->job)))
            token_ids_add(&ids, model->end_of_turn);
    }
    return ids;
}

static void open_picture(const Chameleon *model, TokenIds *prompt) {
    if (prompt->ids[prompt->count - 1] != model->picture_start) token_ids_add(prompt, model->picture_start);
}

static bool check_picture_fits(Attempt *attempt, const Chameleon *model, int prompt_length) {
    int picture = model->side * model->side, context = model->language.context;
    return prompt_length + picture <= context ||
           refuse(&attempt->error,
                  "the prompt takes %d positions and the picture %d more, past the model's context of %d; shorten "
                  "the prompt, or give fewer pictures",
                  prompt_length, picture, context);
}

typedef enum { MAKES_PICTURE = 1, MAKES_TEXT = 2, MAKES_BOTH = MAKES_PICTURE | MAKES_TEXT } Makes;

// The text role's state in one job.
typedef struct {
    Interleaved sequence;
    Makes makes;
    int prompt_length, room; // the tokens that may follow the prompt
    TokenIds sampled, saved; // so far; and by an earlier attempt
    TokenIds codes;          // of the latest picture
    TokenIds finished_codes; // of the pictures that are done
    Logprobs logprobs;       // of the sampled tokens, and perhaps of some to come
    int pictures;            // that are done
    TextStream stream;
} Generation;

static void generation_free(Generation *generation) {
    interleaved_free(&generation->sequence);
    token_ids_clear(&generation->sampled);
    token_ids_clear(&generation->saved);
    token_ids_clear(&generation->codes);
    token_ids_clear(&generation->finished_codes);
    logprobs_clear(&generation->logprobs);
}

#define OWNED_GENERATION __attribute__((cleanup(generation_free)))

static bool admit(Attempt *attempt, const Chameleon *model, Generation *generation, const TokenIds *prompt) {
    const LanguageModel *language = &model->language;
    int length = prompt->count, context = language->context, picture = model->side * model->side, of_pictures = 0;
    if (generation->makes == MAKES_PICTURE && !check_picture_fits(attempt, model, length)) return false;
    if (length >= context)
        return refuse(
            &attempt->error,
            "the prompt takes %d positions, which fill the model's context of %d; shorten it, or give fewer pictures",
            length, context);
    int room = context - length;
    if (generation->makes == MAKES_PICTURE) room = picture;
    if (generation->makes == MAKES_TEXT) room = job_max_tokens(attempt->job, length, context);
    generation->prompt_length = length;
    generation->room = room;
    for (int i = 0; i < length; i++)
        if (chameleon_belongs_to_pictures(model, prompt->ids[i])) of_pictures++;
    size_t memory = sequence_memory(attempt->ops, language, length + room, PREFILL_ROWS);
    if (generation->makes == MAKES_BOTH || (generation->makes == MAKES_PICTURE && of_pictures > 2))
        memory += sequence_memory(attempt->ops, language, of_pictures + room, PREFILL_ROWS);
    if (generation->makes & MAKES_PICTURE) memory += sequence_memory(attempt->ops, language, 2 + picture, PREFILL_ROWS);
    return attempt_admit(attempt, memory);
}

// Puts each input picture's codes in the place of its placeholders.
static bool receive_pictures(Attempt *attempt, const Chameleon *model, int32_t *id) {
    for (int index = 0; index < attempt->job->images.count; index++) {
        OWNED_IDS TokenIds codes = {0};
        if (!vq_receive_input_codes(attempt, index, model->side, model->codes, &codes)) return false;
        while (*id != PLACEHOLDER_TOKEN) id++;
        for (int i = 0; i < codes.count; i++) *id++ = model->first_code + codes.ids[i];
    }
    return true;
}

// A trace wants the whole prompt's hidden states, so it is prefilled in one pass of its own.
static void trace_prompt(Attempt *attempt, Sequence *full) {
    trace_ids(attempt, "prompt_ids", full->tokens.ids, full->tokens.count);
    attempt_enter(attempt, "prompt");
    OWNED_LAYER_TRACE LayerTrace first = {0};
    OWNED Tensor hidden =
        sequences_forward(&full, &(BatchEntry){full->tokens.count, full->tokens.count, .trace = &first}, 1);
    trace_matrix(attempt, "layer0_q", UNNUMBERED, first.queries);
    trace_matrix(attempt, "layer0_k", UNNUMBERED, first.keys);
    trace_matrix(attempt, "layer0", UNNUMBERED, first.outputs);
    trace_matrix(attempt, "hidden", UNNUMBERED, hidden);
}

// Takes the job up to the end of its prompt. Free the generation even after a failure.
static bool start(Attempt *attempt, const Chameleon *model, Makes makes, Generation *generation) {
    *generation =
        (Generation){interleaved_new(attempt->ops, model), .makes = makes, .logprobs = logprobs_begin(attempt)};
    OWNED_IDS TokenIds prompt = tokenize(attempt, model);
    if (makes == MAKES_PICTURE) open_picture(model, &prompt);
    if (!admit(attempt, model, generation, &prompt) || !receive_pictures(attempt, model, prompt.ids)) return false;
    for (int i = 0; i < prompt.count; i++) interleaved_append(&generation->sequence, prompt.ids[i]);
    if (attempt_is_traced(attempt)) trace_prompt(attempt, &generation->sequence.branches[BRANCH_FULL]);
    return checkpoint_load_ids(attempt, "ids", generation->room, model->language.embeddings.rows, &generation->saved) &&
           logprobs_restore(attempt, generation->saved.count, &generation->logprobs);
}

static bool is_replaying(const Generation *generation) {
    return generation->sampled.count < generation->saved.count;
}

static bool run(Attempt *attempt, Request *request, const char *stage, float default_temperature) {
    if (isnan(attempt->job->temperature)) request->sampling.temperature = default_temperature;
    attempt_enter(attempt, sequence_pending(request->branches[0]) > 2 ? "prompt" : stage);
    return attempt_run(attempt, request);
}

static void append(Generation *generation, int32_t id) {
    token_ids_add(&generation->sampled, id);
    interleaved_append(&generation->sequence, id);
}

static void save(Attempt *attempt, const Generation *generation) {
    OWNED Tensor ids = tensor_indices(attempt->ops, generation->sampled.ids, generation->sampled.count);
    OWNED Tensor codes = tensor_indices(attempt->ops, generation->codes.ids, generation->codes.count);
    logprobs_checkpoint(attempt, (double)ids.rows / generation->room, TENSORS({"ids", ids}, {"codes", codes}),
                        logprobs_first(generation->logprobs, ids.rows));
}

// The next code, as a token. A branch of weight 0 is left out, unless a trace wants its logits.
static bool next_code(Attempt *attempt, Generation *generation, const float weights[BRANCH_COUNT],
                      Speculation *speculation, int32_t *id) {
    const Chameleon *model = generation->sequence.model;
    if (is_replaying(generation)) {
        *id = generation->saved.ids[generation->sampled.count];
        return chameleon_is_code(model, *id) || checkpoint_reject(attempt);
    }
    Sequence *branches = generation->sequence.branches;
    float used[BRANCH_COUNT];
    Request request = {.guidance.weights = used,
                       .head = &model->code_head,
                       .sampling = vq_sampling(attempt->job, generation->sampled.count),
                       .speculation = speculation,
                       .logprobs = &generation->logprobs,
                       .first_id = model->first_code};
    for (int i = 0, count = 0; i < BRANCH_COUNT; i++) {
        if (i != BRANCH_FULL && weights[i] == 0 && !attempt_is_traced(attempt)) continue;
        used[count] = weights[i];
        request.branches[count++] = &branches[i];
    }
    if (!run(attempt, &request, "tokens", PICTURE_TEMPERATURE)) return false;
    for (int i = 0; i < BRANCH_COUNT && generation->codes.count == 0 && attempt_is_traced(attempt); i++) {
        OWNED Tensor logits = linear_apply(attempt->ops, branches[i].output, &model->code_head, (Epilogue){0});
        trace_matrix(attempt, "branch_logits", generation->pictures, logits);
    }
    trace_matrix(attempt, "guided_logits", generation->pictures, branches[BRANCH_FULL].logits);
    *id = model->first_code + request.token;
    return true;
}

// A job that goes on from a checkpoint sends its earlier pictures again: the daemon keeps only finished jobs' pictures.
static bool generate_picture(Attempt *attempt, Generation *generation) {
    const Chameleon *model = generation->sequence.model;
    const ChameleonParams *params = attempt->job->params;
    TokenIds *codes = &generation->codes;
    int total = model->side * model->side;
    float weights[BRANCH_COUNT];
    interleaved_start_picture(&generation->sequence, (float)attempt->job->cfg, (float)params->cfg_image, weights);
    Speculation speculation = vq_speculation(attempt, codes, model->side, model->first_code);
    for (codes->count = 0; codes->count < total;) {
        bool is_new = !is_replaying(generation);
        int32_t id;
        if (!next_code(attempt, generation, weights, &speculation, &id)) return false;
        append(generation, id);
        token_ids_add(codes, id - model->first_code);
        if (!is_new) continue;
        double fraction = generation->makes == MAKES_PICTURE ? (double)codes->count / total : UNKNOWN_FRACTION;
        attempt_progress_in_grid(attempt, codes->count, model->side, fraction);
        save(attempt, generation);
    }
    interleaved_append(&generation->sequence, model->picture_end);
    OWNED Tensor grid = tensor_upload(attempt->ops, codes->ids, DTYPE_I32, model->side, model->side);
    trace_matrix(attempt, "codes", generation->pictures, grid);
    vq_send_picture(attempt, generation->pictures++, grid);
    token_ids_append(&generation->finished_codes, codes->ids, total);
    return !attempt_failed(attempt);
}

// The next token of text. It may be the end, or the start of a picture if the job makes those and one still fits.
static bool next_text_token(Attempt *attempt, Generation *generation, int32_t *id) {
    const Chameleon *model = generation->sequence.model;
    Sequence *full = &generation->sequence.branches[BRANCH_FULL];
    bool allows_picture =
        generation->makes == MAKES_BOTH && full->tokens.count + model->side * model->side + 2 < model->language.context;
    if (is_replaying(generation)) {
        *id = generation->saved.ids[generation->sampled.count];
        return *id == model->eos || chameleon_is_text(model, *id) || (*id == model->picture_start && allows_picture) ||
               checkpoint_reject(attempt);
    }
    OWNED Tensor seen = tensor_indices(attempt->ops, full->tokens.ids, full->tokens.count);
    OWNED Tensor generated = tensor_indices(attempt->ops, generation->sampled.ids, generation->sampled.count);
    Request request = {{full},
                       .head = &model->language.head,
                       .sampling = job_sampling(attempt->job, generation->sampled.count),
                       .logprobs = &generation->logprobs};
    request.sampling.penalised = seen;
    request.sampling.generated = generated;
    request.sampling.mask = tensor_rows(model->text_masks, allows_picture ? 1 : 0, 1);
    if (!run(attempt, &request, "answer", TEXT_TEMPERATURE)) return false;
    if (generation->sampled.count == 0)
        trace_tensor(attempt, "logits", UNNUMBERED, full->logits, SHAPE(full->logits.cols));
    *id = request.token;
    return true;
}

// Streams one run of text. True if it ends with the start of a picture, and false if it ends the job.
static bool generate_text(Attempt *attempt, Generation *generation) {
    const Chameleon *model = generation->sequence.model;
    const Sequence *full = &generation->sequence.branches[BRANCH_FULL];
    int context = model->language.context, limit = job_max_tokens(attempt->job, generation->prompt_length, context);
    for (int length = 1;; length++) {
        bool is_new = !is_replaying(generation);
        int32_t id;
        if (!next_text_token(attempt, generation, &id)) return false;
        append(generation, id);
        size_t size = id == model->picture_start ? strlen(PICTURE_TAG) : 0;
        const char *bytes = chameleon_is_text(model, id) ? tokenizer_piece(model->tokenizer, id, &size) : PICTURE_TAG;
        bool is_cut =
            chameleon_is_text(model, id) && (length >= attempt->job->max_tokens || full->tokens.count >= context);
        bool is_last = id == model->eos || is_cut;
        if (id != model->eos)
            text_stream_report_token(&generation->stream, attempt, model->tokenizer, &generation->logprobs,
                                     generation->sampled.count - 1, false);
        if (is_new) {
            attempt_progress(attempt, "token", length, limit, UNKNOWN_FRACTION);
            text_stream_write(&generation->stream, attempt, bytes, size, is_last);
            save(attempt, generation);
        } else {
            text_stream_skip(&generation->stream, bytes, size);
        }
        if (is_cut) answer_notice_cut(attempt, "answer", full->tokens.count, context, length);
        if (is_last) attempt_usage(attempt, full, generation->prompt_length, generation->sampled.count, is_cut);
        if (is_last || id == model->picture_start) return !is_last;
    }
}

static void end_text(Attempt *attempt, const Generation *generation) {
    const Sequence *full = &generation->sequence.branches[BRANCH_FULL];
    int prompt_length = generation->prompt_length;
    if (is_replaying(generation)) checkpoint_reject(attempt);
    trace_ids(attempt, "text_ids", full->tokens.ids + prompt_length, full->tokens.count - prompt_length);
    if (tensor_present(full->output))
        trace_tensor(attempt, "last_hidden", UNNUMBERED, full->output, SHAPE(full->output.cols));
}

// A page's codes have an axis for its pictures.
static void keep_tensors(Attempt *attempt, const Generation *generation) {
    int side = generation->sequence.model->side;
    Shape shape = generation->makes == MAKES_BOTH ? SHAPE(generation->pictures, side, side) : SHAPE(side, side);
    tensor_file_keep(attempt, (TensorFile){generation->logprobs, .codes = generation->finished_codes.ids, shape});
}

void chameleon_imagine(Attempt *attempt, void *self) {
    OWNED_GENERATION Generation generation;
    if (!start(attempt, self, MAKES_PICTURE, &generation) || !generate_picture(attempt, &generation)) return;
    keep_tensors(attempt, &generation);
    vq_send_end(attempt);
}

void chameleon_ask(Attempt *attempt, void *self) {
    OWNED_GENERATION Generation generation;
    if (!start(attempt, self, MAKES_TEXT, &generation)) return;
    const Sequence *full = &generation.sequence.branches[BRANCH_FULL];
    attempt_usage(attempt, full, generation.prompt_length, generation.saved.count, false);
    generate_text(attempt, &generation);
    attempt_keep(attempt, full);
    end_text(attempt, &generation);
    keep_tensors(attempt, &generation);
    attempt_finish(attempt);
}

void chameleon_interleave(Attempt *attempt, void *self) {
    OWNED_GENERATION Generation generation;
    if (!start(attempt, self, MAKES_BOTH, &generation)) return;
    while (generate_text(attempt, &generation))
        if (!generate_picture(attempt, &generation)) return;
    end_text(attempt, &generation);
    keep_tensors(attempt, &generation);
    vq_send_end(attempt);
}

// Takes the tokens or the codes that the job gives, unless the vision role is to send them. False if the attempt has
// failed.
static bool read_given(Attempt *attempt, const Chameleon *model, bool is_picture, int prompt_length, TokenIds *given) {
    if (!job_scores(attempt->job))
        return refuse_field(&attempt->error, "answer", "score needs an answer, a picture or a tensor file; give one");
    if (!is_picture) {
        TextModel text = {model->language, .tokenizer = model->tokenizer,
                          .stops = {(int32_t[]){model->eos}, .count = 1}};
        return answer_given_tokens(attempt, &text, given) &&
               answer_check_fit(attempt, &model->language, prompt_length, given->count);
    }
    Shape grid = SHAPE(model->side, model->side);
    if (score_check_choice(attempt) && attempt->job->tensors.count > 0)
        tensor_file_read_ids(attempt, (TensorFileLayout){"[height, width]", grid, grid, model->codes}, given);
    return !attempt_failed(attempt) && check_picture_fits(attempt, model, prompt_length);
}

void chameleon_score(Attempt *attempt, void *self) {
    const Chameleon *model = self;
    const Job *job = attempt->job;
    bool is_picture = job->picture.count > 0 || tensor_file_has(attempt, "codes");
    const Linear *head = is_picture ? &model->code_head : &model->language.head;
    int32_t first_id = is_picture ? model->first_code : 0;
    OWNED_IDS TokenIds prompt = tokenize(attempt, model), given = {0};
    if (is_picture) open_picture(model, &prompt);
    if (!read_given(attempt, model, is_picture, prompt.count, &given)) return;
    int length = prompt.count + (is_picture ? model->side * model->side : given.count);
    size_t memory = sequence_memory(attempt->ops, &model->language, length, PREFILL_ROWS) + score_memory(head);
    if (!attempt_admit(attempt, memory) || !receive_pictures(attempt, model, prompt.ids)) return;
    if (job->picture.count > 0 &&
        !vq_receive_input_codes(attempt, job->images.count, model->side, model->codes, &given))
        return;
    for (int i = 0; i < given.count; i++) given.ids[i] += first_id;
    trace_ids(attempt, "prompt_ids", prompt.ids, prompt.count);
    OWNED_SEQUENCE Sequence sequence = sequence_new(attempt->ops, &model->language);
    sequence_append(&sequence, prompt.ids, prompt.count);
    score_and_finish(attempt, &sequence, head, first_id, &given);
}
