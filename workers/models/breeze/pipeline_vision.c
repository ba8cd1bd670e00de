// The vision role. For `speak` it encodes the voice, and the text of each order. For the
// codec's own tasks it gets frames from a sound or from a file of codes.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/text.h"
#include "workers/formats/audio/sound.h"
#include "workers/formats/image/picture_file.h"
#include "workers/formats/tokenizer/vocabulary.h"
#include "workers/job/extras.h"
#include "workers/models/breeze/pipeline.h"
#include "workers/models/common/tensor_file.h"
#include "workers/models/common/text/prompt.h"

#define PROMPT_FIELDS "prompt, with any instruction,"

static const char *const TRACED_IDS[BRANCHES] = {"prompt_ids", "negative_prompt_ids"};

// Refuses a bad sound, or one of more than `max_frames`. Returns its frames, and adds what encoding needs to `*memory`.
static int measure_sound(Attempt *attempt, const Codec *codec, const char *field, InputFile file, int max_frames,
                         size_t *memory) {
    OWNED_TEXT char *name = must_format("%s: %s", field, file.name);
    SoundInfo info = {0};
    sound_measure((InputFile){file.bytes, file.size, name}, &info, &attempt->error);
    int samples = (int)lrint(info.seconds * SAMPLE_RATE), frames = ceil_div(samples, codec->frame_samples);
    if (frames > max_frames)
        refuse_field(&attempt->error, field,
                     "%s is %.0f seconds long, and the model's context holds %d; cut it to 5 to 30 seconds", name,
                     info.seconds, max_frames * codec->frame_samples / SAMPLE_RATE);
    // The reader resamples as it goes. Both processes collect the result in a buffer that grows by doubling.
    *memory += 4 * sizeof(float) * samples + encoder_memory(codec, frames);
    return frames;
}

// I32 [frames, codebooks]. Absent if the sound cannot be read.
static Tensor encode_sound(Attempt *attempt, const Codec *codec, const char *field, InputFile file) {
    Ops *ops = attempt->ops;
    OWNED_TEXT char *name = must_format("%s: %s", field, file.name);
    int count;
    float *samples = sound_decode((InputFile){file.bytes, file.size, name}, SAMPLE_RATE, &count, &attempt->error);
    if (!samples) return (Tensor){0};
    trace_values(attempt, "input_audio", samples, DTYPE_F32, SHAPE(count));
    ops_keep_f32(ops, true);
    OWNED Tensor x = encoder_convolve(ops, codec, samples, count);
    free(samples);
    trace_matrix(attempt, "encoder_conv", UNNUMBERED, x);
    OWNED Tensor latent = encoder_latent(ops, codec, x);
    trace_matrix(attempt, "encoder_latent", UNNUMBERED, latent);
    Tensor frames = encoder_quantise(ops, codec, latent);
    ops_keep_f32(ops, false);
    return frames;
}

static Tensor admit_and_encode_audio(Attempt *attempt, const Codec *codec) {
    const BreezeParams *params = attempt->job->params;
    size_t memory = 0;
    measure_sound(attempt, codec, "audio", params->audio.files[0], INT32_MAX, &memory);
    if (!attempt_admit(attempt, memory)) return (Tensor){0};
    attempt_enter(attempt, "sound encoder");
    return encode_sound(attempt, codec, "audio", params->audio.files[0]);
}

void breeze_encode_to_file(Attempt *attempt, void *self) {
    OWNED Tensor frames = admit_and_encode_audio(attempt, self);
    if (!attempt_failed(attempt)) tensor_file_output_codes(attempt, frames);
}

void breeze_encode_and_send(Attempt *attempt, void *self) {
    OWNED Tensor frames = admit_and_encode_audio(attempt, self);
    attempt_send(attempt, ROLE_VAE, UNNUMBERED, TENSORS({"frames", frames}));
}

// A file may have as many frames as the longest sound that can be encoded.
void breeze_read_and_send(Attempt *attempt, void *self) {
    const Codec *codec = self;
    int max_frames = ceil_div(MAX_SOUND_SECONDS * SAMPLE_RATE, codec->frame_samples);
    TensorFileLayout layout = {"[frames, codebooks]", SHAPE(1, codec->sizes.codebooks),
                               SHAPE(max_frames, codec->sizes.codebooks), codec->sizes.codebook_size};
    tensor_file_check(attempt, layout);
    if (!attempt_admit(attempt, 0)) return;
    OWNED Tensor frames = tensor_file_read_codes(attempt, layout);
    attempt_send(attempt, ROLE_VAE, UNNUMBERED, TENSORS({"frames", frames}));
}

static void add_user_text(MarkedText *whole, const char *text) {
    OWNED_TEXT char *spaced = text_replace(text, SPACE_MARK, " ");
    marked_text_add(whole, spaced, true);
}

// The ids of the speaker's tag, an instruction (which may be empty) and a text. If too many, the error blames `fields`.
static TokenIds tokenize(Attempt *attempt, const PromptEncoder *encoder, const char *instruction, const char *text,
                         const char *fields) {
    const char *speaker = ((const BreezeParams *)attempt->job->params)->speaker;
    bool is_tag = !*speaker || (*speaker == '[' && speaker[strlen(speaker) - 1] == ']');
    OWNED_TEXT char *tag = must_format(is_tag ? "%s" : "[%s]", speaker);
    OWNED_MARKED_TEXT MarkedText whole = {0};
    add_user_text(&whole, tag);
    if (*instruction) {
        marked_text_add(&whole, "<ins_bos>", false);
        add_user_text(&whole, instruction);
        marked_text_add(&whole, "<ins_eos>", false);
    }
    add_user_text(&whole, text);
    TokenIds ids = {0};
    token_ids_add(&ids, encoder->bos_id);
    if (prompt_encode(encoder->tokenizer, attempt, &whole, &ids) && ids.count >= BREEZE_CONTEXT)
        refuse(&attempt->error, "%s takes %d positions, past the model's context of %d; shorten it", fields, ids.count,
               BREEZE_CONTEXT);
    return ids;
}

// [ids, backbone's width]. Absent if the attempt has failed.
static Tensor encode_text(Attempt *attempt, const TextEncoder *encoder, const TokenIds *ids, bool is_traced) {
    if (attempt_failed(attempt)) return (Tensor){0};
    OWNED Tensor hidden = text_encoder_forward(attempt->ops, encoder, ids->ids, ids->count);
    if (is_traced) trace_matrix(attempt, "text_hidden", UNNUMBERED, hidden);
    return linear_apply(attempt->ops, hidden, &encoder->projection, (Epilogue){0});
}

static Digest cache_key(const char *kind, const void *bytes, size_t size) {
    Digest both[] = {digest_of(kind, strlen(kind)), digest_of(bytes, size)};
    return digest_of(both, sizeof both);
}

// A traced attempt does not use the encoder cache, since it wants the encoders' inner tensors too.
static Tensor find_cached(Attempt *attempt, Digest key) {
    return attempt_is_traced(attempt) ? (Tensor){0} : attempt_find_encoded(attempt, key, NULL);
}

// The vae role gives the frames back as the voice, here and on any extra route.
static void send_reference(Attempt *attempt, const PromptEncoder *encoder, InputFile file) {
    Digest key = cache_key("sound", file.bytes, file.size);
    attempt_enter(attempt, "voice");
    OWNED Tensor frames = find_cached(attempt, key);
    if (!tensor_present(frames)) {
        frames = encode_sound(attempt, &encoder->codec, "reference_audio", file);
        attempt_keep_encoded(attempt, (EncoderOutput){key, .output = frames});
    }
    trace_matrix(attempt, "reference_codes", UNNUMBERED, frames);
    attempt_send(attempt, ROLE_VAE, UNNUMBERED, TENSORS({"reference", frames}));
}

static void send_voice(Attempt *attempt, const PromptEncoder *encoder, bool is_traced) {
    OWNED_TEXT char *transcript = words_receive(attempt, "voice_words", UNNUMBERED);
    OWNED Tensor frames =
        attempt_receive(attempt, "voice_frames", UNNUMBERED, DTYPE_I32, ANY, encoder->codec.sizes.codebooks);
    if (attempt_failed(attempt)) return;
    attempt_enter(attempt, "voice");
    OWNED_IDS TokenIds ids = tokenize(attempt, encoder, "", transcript, "reference_text");
    Digest key = cache_key("text", ids.ids, sizeof(int32_t) * ids.count);
    OWNED Tensor text = find_cached(attempt, key);
    if (!tensor_present(text)) {
        text = encode_text(attempt, &encoder->text, &ids, is_traced);
        attempt_keep_encoded(attempt, (EncoderOutput){key, .output = text});
    }
    for (int i = 0; i <= frames.rows; i++)
        token_ids_add(&ids, i < frames.rows ? encoder->audio_id : encoder->audio_eos_id);
    for (int branch = 0; is_traced && branch < breeze_branches(attempt->job); branch++)
        trace_ids(attempt, TRACED_IDS[branch], ids.ids, ids.count);
    attempt_send(attempt, ROLE_TEXT, UNNUMBERED, TENSORS({"voice_text", text}, {"voice_frames", frames}));
}

static void forward_order(Attempt *attempt, const PromptEncoder *encoder, int number, const char *instruction) {
    Order order;
    if (!attempt_receive_ints(attempt, "order", number, (int32_t *)&order, ORDER_ROWS)) return;
    if (attempt_has(attempt, "voice_words", UNNUMBERED)) send_voice(attempt, encoder, order.is_traced);
    OWNED_TEXT char *text = words_receive(attempt, "words", number);
    OWNED Tensor so_far = attempt_receive(attempt, "so_far", number, DTYPE_I32, ANY, encoder->codec.sizes.codebooks);
    if (attempt_failed(attempt)) return;
    attempt_enter(attempt, "text encoder");
    Tensor prompts[BRANCHES] = {0};
    for (int branch = 0; branch < breeze_branches(attempt->job); branch++) {
        OWNED_IDS TokenIds ids = tokenize(attempt, encoder, branch == POSITIVE ? instruction : "", text, PROMPT_FIELDS);
        prompts[branch] = encode_text(attempt, &encoder->text, &ids, order.is_traced && branch == POSITIVE);
        if (order.is_traced) trace_ids(attempt, TRACED_IDS[branch], ids.ids, ids.count);
    }
    OWNED Tensor numbers = tensor_upload(attempt->ops, &order, DTYPE_I32, ORDER_ROWS, 1);
    attempt_send(attempt, ROLE_TEXT, number,
                 TENSORS({"order", numbers}, {"so_far", so_far}, {"positive", prompts[POSITIVE]},
                         {tensor_present(prompts[NEGATIVE]) ? "negative" : NULL, prompts[NEGATIVE]}));
    for (int branch = 0; branch < BRANCHES; branch++) tensor_free(&prompts[branch]);
}

static void refuse_audio_tokens(Attempt *attempt, const char *field, const char *text) {
    if (text && (strstr(text, "<|AUDIO|>") || strstr(text, "<|audio_eos|>")))
        refuse_field(&attempt->error, field, "%s holds <|AUDIO|> or <|audio_eos|>, which stand for sound; remove that",
                     field);
}

static void check_texts(Attempt *attempt, const char *instruction, const char *transcript) {
    const BreezeParams *params = attempt->job->params;
    refuse_audio_tokens(attempt, "prompt", attempt->job->prompt);
    refuse_audio_tokens(attempt, "instruction", instruction);
    refuse_audio_tokens(attempt, "reference_text", transcript);
    refuse_audio_tokens(attempt, "speaker", params->speaker);
    if (params->reference_audio.count > 0 && !*transcript)
        refuse_field(&attempt->error, "reference_text",
                     "reference_text is empty; give exactly what reference_audio says");
    if (breeze_branches(attempt->job) > 1 && !*instruction)
        refuse_field(&attempt->error, "cfg", "cfg strengthens an instruction; give instruction, or leave cfg at 1");
}

// The cover is only a tag, and is read when the sound is saved. That would be hours too late to refuse it.
static void check_cover(Attempt *attempt, InputFile file) {
    OWNED_TEXT char *name = must_format("cover: %s", file.name);
    OWNED_PICTURE Picture picture = {0};
    picture_file_decode((InputFile){file.bytes, file.size, name}, ALPHA_OVER_WHITE, &picture, &attempt->error);
}

// Checks the texts and the reference, and adds what that needs to `*memory`. Of the segments, only the first is
// measured.
static void check_job(Attempt *attempt, const PromptEncoder *encoder, const char *instruction, size_t *memory) {
    const BreezeParams *params = attempt->job->params;
    OWNED_TEXT char *transcript = prose_strip(params->reference_text ? params->reference_text : "");
    Prose prose = {0};
    if (book_split(&prose, attempt->job, &attempt->error)) check_texts(attempt, instruction, transcript);
    const char *longest = "";
    for (int i = 0; i < prose.count; i++)
        if (strlen(prose.segments[i].text) > strlen(longest)) longest = prose.segments[i].text;
    OWNED_IDS TokenIds prompt = tokenize(attempt, encoder, instruction, longest, PROMPT_FIELDS);
    int spoken = min_int((int)(FRAMES_PER_BYTE * (double)strlen(longest)), attempt->job->max_tokens);
    prose_clear(&prose);
    if (params->cover.count > 0) check_cover(attempt, params->cover.files[0]);
    if (params->reference_audio.count == 0) return;
    OWNED_IDS TokenIds ids = tokenize(attempt, encoder, "", transcript, "reference_text");
    int frames = measure_sound(attempt, &encoder->codec, "reference_audio", params->reference_audio.files[0],
                               BREEZE_CONTEXT, memory);
    int voice = ids.count + frames + 1;
    if (check_context(attempt, prompt.count, voice) && prompt.count + voice + spoken > BREEZE_CONTEXT)
        refuse(&attempt->error,
               "the voice takes %d positions, prompt %d and its speech about %d, past the model's context of %d; cut "
               "reference_audio to 5 to 30 seconds",
               voice, prompt.count, spoken, BREEZE_CONTEXT);
}

void breeze_encode_prompts(Attempt *attempt, void *self) {
    const PromptEncoder *encoder = self;
    const BreezeParams *params = attempt->job->params;
    OWNED_TEXT char *instruction = prose_strip(params->instruction ? params->instruction : "");
    size_t memory = 2 * transformer_memory(&encoder->text.transformer, BREEZE_CONTEXT);
    if (!attempt_is_extra(attempt)) check_job(attempt, encoder, instruction, &memory);
    if (!attempt_admit(attempt, memory)) return;
    if (params->reference_audio.count > 0 && !attempt_is_extra(attempt))
        send_reference(attempt, encoder, params->reference_audio.files[0]);
    for (int number = 0; attempt_yield(attempt); number++) forward_order(attempt, encoder, number, instruction);
}
