// The text role. It answers a question, or prefills the contexts of a picture's branches and sends their KV caches to
// the head role. There is no chat template: each text stands between START_OF_TURN and END_OF_TURN, whoever speaks.
#include <assert.h>
#include <limits.h>
#include <string.h>

#include "proto/util/buffer.h"
#include "proto/util/text.h"
#include "workers/models/bagel/bagel.h"

// The model was trained on these system prompts, spaces and all.
#define PLAN                                                                                                     \
    "You should first think about the planning process in the mind and then generate the image. \nThe planning " \
    "process is enclosed within <think> </think> tags, i.e. <think> planning process here </think> image here"
#define REASON                                                                                                   \
    "You should first think about the reasoning process in the mind and then provide the user with the answer. " \
    "\nThe reasoning process is enclosed within <think> </think> tags, i.e. <think> reasoning process here "     \
    "</think> answer here"

enum {
    MAX_DECODED_TOKENS = 32768, // the model has no context limit, and the memory estimate needs one
    BYTES_PER_TOKEN = 3,
    FRAME_BYTES = 8 << 20, // half of a link's window, so that one frame is on its way while the next is made
};

enum { FULL = 1 << BRANCH_FULL, NO_TEXT = 1 << BRANCH_NO_TEXT, NO_IMAGE = 1 << BRANCH_NO_IMAGE };

static int max_tokens(const Job *job) {
    return job_max_tokens(job, 0, MAX_DECODED_TOKENS);
}

// Only the vision role knows the pictures' sizes, so they count as the largest that the job allows.
static int max_siglip_block(const Job *job, const Backbone *backbone) {
    return MARKERS + max_patches(params_of(job)->vit_max_size, backbone->siglip_patch);
}

static int max_latent_block(const Job *job) {
    return MARKERS + max_patches(params_of(job)->vae_max_size, TOKEN_PIXELS);
}

// The most tokens that the pictures and the thought add to a picture's contexts.
static int tokens_beside_prompts(const Job *job, const Backbone *backbone) {
    int thought = params_of(job)->think ? max_tokens(job) + 2 : 0;
    return job->images.count * (max_latent_block(job) + max_siglip_block(job, backbone)) + thought;
}

int bagel_estimate_contexts(const Job *job, const Backbone *backbone) {
    size_t bytes = strlen(PLAN) + 2 * strlen(job->prompt) + (job->negative_prompt ? strlen(job->negative_prompt) : 0);
    return tokens_beside_prompts(job, backbone) + (int)(bytes / BYTES_PER_TOKEN);
}

static bool admit(Attempt *attempt, const Backbone *backbone, int tokens) {
    const Job *job = attempt->job;
    const LanguageModel *language = &backbone->text.language;
    int block = job->images.count > 0 ? max_int(max_latent_block(job), max_siglip_block(job, backbone)) : 0;
    return attempt_admit(attempt, sequence_memory(attempt->ops, language, tokens, max_int(PREFILL_ROWS, block)) +
                                      (job_scores(job) ? score_memory(&language->head) : 0));
}

static void encode_marked_turn(Attempt *attempt, const Tokenizer *tokenizer, const MarkedText *text, TokenIds *ids) {
    token_ids_add(ids, tokenizer_added_id(tokenizer, START_OF_TURN));
    prompt_encode(tokenizer, attempt, text, ids);
    token_ids_add(ids, tokenizer_added_id(tokenizer, END_OF_TURN));
}

static void encode_turn(Attempt *attempt, const Backbone *backbone, const char *text, TokenIds *ids) {
    OWNED_MARKED_TEXT MarkedText marked = {0};
    marked_text_add(&marked, text, true);
    encode_marked_turn(attempt, backbone->text.tokenizer, &marked, ids);
}

static bool prefill(Attempt *attempt, Sequence *sequence) {
    if (sequence_pending(sequence) == 0) return !attempt_failed(attempt);
    attempt_enter(attempt, "prompt");
    return attempt_run(attempt, &(Request){.branches = {sequence}});
}

typedef enum { SIGLIP_PATCHES, LATENT_TOKENS } BlockKind;

static Tensor receive_block(Attempt *attempt, const Backbone *backbone, BlockKind kind, int index) {
    const Mot *mot = &backbone->mot;
    OWNED_MAP FeatureMap input = {0};
    if (kind == LATENT_TOKENS)
        input = bagel_receive_tokens(attempt, "encoded", index, mot->latent_positions.side);
    else
        input.values = attempt_receive(attempt, "seen", index, DTYPE_F32, ANY, mot->understanding->embeddings.cols);
    int max_rows = kind == LATENT_TOKENS ? max_latent_block(attempt->job) : max_siglip_block(attempt->job, backbone);
    if (MARKERS + input.values.rows > max_rows)
        fault(&attempt->error, "another worker sent %d rows for a picture that cannot have them", input.values.rows);
    if (attempt_failed(attempt)) return (Tensor){0};
    attempt_enter(attempt, "reading a picture");
    if (kind == LATENT_TOKENS) return bagel_embed_latent(attempt->ops, mot, input, 0);
    return bagel_embed_patches(attempt->ops, mot, input.values);
}

// A block's rows attend to each other, so its prefill cannot be chunked, and takes a step of its own.
static bool prefill_picture(Attempt *attempt, const Backbone *backbone, Sequence *sequence, BlockKind kind, int index) {
    if (!prefill(attempt, sequence) || !attempt_yield(attempt)) return false;
    OWNED Tensor block = receive_block(attempt, backbone, kind, index);
    if (attempt_failed(attempt)) return false;
    BatchEntry entry = kv_cache_reserve(&sequence->cache, block.rows);
    entry.positions = (Positions){sequence_position(sequence), .are_equal = true};
    entry.is_bidirectional = true;
    OWNED Tensor no_outputs = kind == LATENT_TOKENS
                                  ? bagel_mot_forward(attempt->ops, &backbone->mot, block, &entry)
                                  : transformer_forward(attempt->ops, &sequence->model->transformer, block, &entry, 1);
    // Even the first marker's keys depend on the picture, so the prefix cache must not know it by its id.
    for (int row = 0; row < block.rows; row++) sequence_append_token(sequence, UNNAMED_TOKEN);
    sequence->cache.length += block.rows;
    sequence->position_offset += block.rows - 1;
    return !attempt_failed(attempt);
}

// Part 2 * L of an exported cache is layer L's keys, and the next part is its values.
static void trace_kv(Attempt *attempt, const char *name, const KvCache *cache, Tensor exported, int part) {
    int size = cache->transformer->head_size, heads = transformer_kv_width(cache->transformer) / size;
    OWNED Tensor rows = tensor_new(attempt->ops, cache->length, heads * size);
    for (int head = 0; head < heads; head++)
        op_copy(attempt->ops, tensor_cols(rows, head * size, size),
                tensor_reshape(tensor_rows(exported, part * heads + head, 1), cache->length, size));
    trace_matrix(attempt, name, UNNUMBERED, rows);
}

static void trace_context(Attempt *attempt, const Sequence *sequence) {
    if (!attempt_is_traced(attempt)) return;
    const KvCache *cache = &sequence->cache;
    OWNED Tensor exported = kv_cache_export(cache, 0, cache->length);
    trace_ids(attempt, "context_size", (int32_t[]){cache->length, sequence_position(sequence)}, 2);
    trace_kv(attempt, "keys.first", cache, exported, 0);
    trace_kv(attempt, "keys.last", cache, exported, 2 * cache->transformer->layer_count - 2);
    trace_kv(attempt, "values.last", cache, exported, 2 * cache->transformer->layer_count - 1);
}

static void start_turn(const TextModel *text, Sequence *sequence) {
    sequence_append_token(sequence, tokenizer_added_id(text->tokenizer, START_OF_TURN));
}

// The turns, and the start of the answer. One PLACEHOLDER_TOKEN stands for each picture.
static void encode_conversation(Attempt *attempt, const Backbone *backbone, TokenIds *ids) {
    OWNED_JSON cJSON *turns = chat_turns_in_parts(attempt, "");
    if (params_of(attempt->job)->think) encode_turn(attempt, backbone, REASON, ids);
    const cJSON *turn, *part;
    cJSON_ArrayForEach (turn, turns) {
        const cJSON *parts = json_get(turn, "content");
        cJSON_ArrayForEach (part, parts) {
            if (chat_part_is_picture(part)) {
                token_ids_add(ids, PLACEHOLDER_TOKEN);
                continue;
            }
            int first = ids->count;
            encode_turn(attempt, backbone, json_text(part, "text", ""), ids);
            if (!turn->next) trace_ids(attempt, "prompt_ids", ids->ids + first, ids->count - first);
        }
    }
    if (!attempt_failed(attempt) && chat_continues_answer(attempt->job))
        ids->count--; // the END_OF_TURN
    else
        token_ids_add(ids, tokenizer_added_id(backbone->text.tokenizer, START_OF_TURN));
}

void bagel_answer(Attempt *attempt, void *self) {
    const Backbone *backbone = self;
    const Job *job = attempt->job;
    OWNED_IDS TokenIds prompt = {0}, given = {0};
    encode_conversation(attempt, backbone, &prompt);
    if (job_scores(job) && !answer_given_tokens(attempt, &backbone->text, &given)) return;
    if (given.count > MAX_DECODED_TOKENS)
        refuse(&attempt->error, "the answer has %d tokens, past the limit of %d; shorten it", given.count,
               MAX_DECODED_TOKENS);
    int tokens = prompt.count + job->images.count * max_siglip_block(job, backbone) +
                 (job_scores(job) ? given.count : max_tokens(job));
    if (!admit(attempt, backbone, tokens)) return;

    assert(prompt.count > 0); // its last token is left for the first pass of the answer
    OWNED_SEQUENCE Sequence sequence = sequence_new(attempt->ops, &backbone->text.language);
    for (int i = 0, picture = 0; i < prompt.count - 1; i++) {
        if (prompt.ids[i] != PLACEHOLDER_TOKEN)
            sequence_append_token(&sequence, prompt.ids[i]);
        else if (!prefill_picture(attempt, backbone, &sequence, SIGLIP_PATCHES, picture++))
            return;
    }
    if (!prefill(attempt, &sequence)) return;
    trace_context(attempt, &sequence);
    sequence_append_token(&sequence, prompt.ids[prompt.count - 1]);
    if (job_scores(job))
        score_and_finish(attempt, &sequence, &backbone->text.language.head, 0, &given);
    else
        answer_decode(attempt, &backbone->text, &sequence, max_tokens(job));
}

// Decodes a thought, and replaces it with its text, tokenized again as upstream does. The KV cache stays as far as the
// two agree.
static bool think(Attempt *attempt, const TextModel *text, Sequence *sequence, TokenIds *thought, Logprobs *logprobs) {
    const TokenIds *tokens = &sequence->tokens;
    int first = tokens->count;
    start_turn(text, sequence);
    if (!answer_think(attempt, text, sequence, max_tokens(attempt->job), logprobs)) return false;
    Buffer decoded = {0};
    size_t size;
    for (int i = first + 1; i < tokens->count; i++) {
        const char *bytes = text_model_bytes(text, tokens->ids[i], &size);
        buffer_append(&decoded, bytes, size, &attempt->error);
    }
    OWNED_TEXT char *valid = utf8_repair(decoded.size ? decoded.bytes : "", decoded.size, &size);
    buffer_clear(&decoded);
    encode_marked_turn(attempt, text->tokenizer, &(MarkedText){valid, .size = size}, thought);
    trace_ids(attempt, "thought_ids", thought->ids, thought->count);
    logprobs_checkpoint_ids(attempt, 0, "thought", thought, *logprobs);

    int same = 0;
    while (same < min_int(thought->count, tokens->count - first) && tokens->ids[first + same] == thought->ids[same])
        same++;
    sequence_truncate(sequence, first + same);
    sequence_append(sequence, thought->ids + same, thought->count - same);
    return !attempt_failed(attempt);
}

// The KV cache goes to the head role in frames, each with a mask of the branches that it belongs to. So the tokens that
// branches share are computed and sent once.
typedef struct {
    Sequence *sequence;
    int frames, tokens;              // sent so far
    int32_t positions[BRANCH_COUNT]; // each branch's next
} Handover;

int bagel_frame_tokens(const KvCache *cache) {
    size_t token_bytes = kv_cache_memory(cache->ops, cache->transformer, KV_PAGE_TOKENS) / KV_PAGE_TOKENS;
    return max_int(1, (int)((FRAME_BYTES - sizeof(int32_t)) / token_bytes));
}

// Appends a turn, which may be empty, and prefills and sends all that is new. Each frame ends a step, so that flow
// control can hold the job back.
static bool hand_over(Attempt *attempt, Handover *sent, TokenIds turn, int32_t branches) {
    const KvCache *cache = &sent->sequence->cache;
    sequence_append(sent->sequence, turn.ids, turn.count);
    if (!prefill(attempt, sent->sequence)) return false;
    for (int branch = 0; branch < BRANCH_COUNT; branch++)
        if (branches & 1 << branch) sent->positions[branch] = sequence_position(sent->sequence);
    while (sent->tokens < cache->length) {
        attempt_enter(attempt, "hand-over");
        int count = min_int(bagel_frame_tokens(cache), cache->length - sent->tokens);
        OWNED Tensor frame = kv_cache_export(cache, sent->tokens, count);
        OWNED Tensor mask = tensor_indices(attempt->ops, &branches, 1);
        attempt_send(attempt, ROLE_HEAD, sent->frames++, TENSORS({"frame", frame}, {"branches", mask}));
        sent->tokens += count;
        tensor_free(&frame);
        if (!attempt_yield(attempt)) return false;
    }
    return true;
}

// The same for the turn with which a branch leaves the full context. The sequence then drops that turn again.
static bool hand_over_fork(Attempt *attempt, Handover *sent, TokenIds turn, int32_t branch) {
    int shared = sent->tokens;
    if (!hand_over(attempt, sent, turn, branch)) return false;
    sequence_truncate(sent->sequence, shared);
    sent->tokens = shared;
    return true;
}

static void notice_unused_fields(Attempt *attempt, bool has_negative, bool is_guided) {
    const Job *job = attempt->job;
    const BagelParams *params = job->params;
    if (has_negative && !is_guided)
        attempt_notice(attempt, "negative_prompt has no effect, as cfg and cfg_interval leave no step guided");
    if (params->cfg_image > 1 && !is_guided)
        attempt_notice(attempt, "cfg_image has no effect, as cfg and cfg_interval leave no step guided");
    if (job->temperature > 0 && !params->think)
        attempt_notice(attempt, "temperature is the thought's, and has no effect without think");
    PatchGrid grid = bagel_output_grid(job);
    if (job->width % TOKEN_PIXELS != 0 || job->height % TOKEN_PIXELS != 0)
        attempt_notice(attempt, "the picture is %d x %d, as its sides are multiples of %d", grid.cols * TOKEN_PIXELS,
                       grid.rows * TOKEN_PIXELS, TOKEN_PIXELS);
}

typedef struct {
    TokenIds plan, prompt, negative, thought; // each is empty if no context has it
    Logprobs logprobs;                        // of the thought's tokens as they were sampled
} Turns;

// The branches' contexts are a tree, and one sequence walks it:
//
//     full       [plan]  pictures  prompt  [thought]
//     no text    [plan]  pictures  [negative prompt]
//     no image   [plan]            prompt
static void prefill_branches(Attempt *attempt, const Backbone *backbone, Turns *turns) {
    const Job *job = attempt->job;
    OWNED_SEQUENCE Sequence sequence = sequence_new(attempt->ops, &backbone->text.language);
    Handover sent = {.sequence = &sequence};
    bool has_pictures = job->images.count > 0,
         forks_no_image = has_pictures && bagel_max_branches(job) > BRANCH_NO_IMAGE;

    if (!hand_over(attempt, &sent, turns->plan, FULL | NO_TEXT | NO_IMAGE)) return;
    if (forks_no_image && !hand_over_fork(attempt, &sent, turns->prompt, NO_IMAGE)) return;
    for (int picture = 0; picture < job->images.count; picture++) {
        if (!prefill_picture(attempt, backbone, &sequence, LATENT_TOKENS, picture)) return;
        if (!prefill_picture(attempt, backbone, &sequence, SIGLIP_PATCHES, picture)) return;
    }
    if (!hand_over(attempt, &sent, (TokenIds){0}, FULL | NO_TEXT)) return;
    if (!hand_over_fork(attempt, &sent, turns->negative, NO_TEXT)) return;
    if (!hand_over(attempt, &sent, turns->prompt, has_pictures ? FULL : FULL | NO_IMAGE)) return;
    if (turns->thought.count > 0) // an earlier attempt has finished it
        sequence_append(&sequence, turns->thought.ids, turns->thought.count);
    else if (params_of(job)->think && !think(attempt, &backbone->text, &sequence, &turns->thought, &turns->logprobs))
        return;
    if (!hand_over(attempt, &sent, (TokenIds){0}, FULL)) return;

    trace_context(attempt, &sequence);
    OWNED Tensor positions = tensor_indices(attempt->ops, sent.positions, BRANCH_COUNT);
    OWNED Tensor thought = tensor_indices(attempt->ops, turns->thought.ids, turns->thought.count);
    attempt_send(attempt, ROLE_HEAD, UNNUMBERED, TENSORS({"positions", positions}, {"thought", thought}));
    logprobs_send(attempt, ROLE_HEAD, UNNUMBERED, turns->logprobs);
}

void bagel_prefill_contexts(Attempt *attempt, void *self) {
    const Backbone *backbone = self;
    const Job *job = attempt->job;
    bool has_negative = job->negative_prompt && *job->negative_prompt, is_guided = bagel_max_branches(job) > 1;
    notice_unused_fields(attempt, has_negative, is_guided);
    Turns turns = {.logprobs = logprobs_begin(attempt)};
    if (checkpoint_tensor(attempt->request, "thought", DTYPE_I32, ANY, 1)) {
        checkpoint_load_ids(attempt, "thought", INT_MAX, backbone->text.language.embeddings.rows, &turns.thought);
        logprobs_restore(attempt, ANY, &turns.logprobs);
    }
    if (params_of(job)->think) encode_turn(attempt, backbone, PLAN, &turns.plan);
    if (has_negative && is_guided) encode_turn(attempt, backbone, job->negative_prompt, &turns.negative);
    encode_turn(attempt, backbone, job->prompt, &turns.prompt);
    trace_ids(attempt, "prompt_ids", turns.prompt.ids, turns.prompt.count);
    int tokens = turns.plan.count + turns.prompt.count + turns.negative.count + turns.thought.count;
    if (admit(attempt, backbone, tokens + tokens_beside_prompts(job, backbone)))
        prefill_branches(attempt, backbone, &turns);
    token_ids_clear(&turns.plan);
    token_ids_clear(&turns.prompt);
    token_ids_clear(&turns.negative);
    token_ids_clear(&turns.thought);
    logprobs_clear(&turns.logprobs);
}
