#include "daemon/http/voices.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "proto/job/job.h"
#include "proto/settings/voices.h"
#include "proto/util/file.h"

#define OPENAI_VOICES "@(alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse)"

static bool is_given(const cJSON *body, const char *name) {
    return json_get(body, name) && !cJSON_IsNull(json_get(body, name));
}

static bool use_saved_voice(JobRequest *job_request, const cJSON *voice, Error *error) {
    const char *path = json_text(voice, "reference_audio", "");
    size_t size;
    OWNED_TEXT char *bytes = file_read(path, MAX_INPUT_BYTES, &size, error);
    return bytes && job_request_add_file(job_request, "reference_audio", basename(path), bytes, size, error) &&
           job_request_set(job_request, "reference_text", json_get(voice, "reference_text"), error);
}

static bool brings_reference(const Exchange *exchange) {
    const cJSON *body = exchange->body.members;
    return is_given(body, "ref_audio") || is_given(body, "reference_audio") || !TAILQ_EMPTY(&exchange->body.parts);
}

static const char *name_of(const cJSON *voice) {
    return voice && !cJSON_IsNull(voice) ? json_text(voice, "id", cJSON_GetStringValue(voice)) : "";
}

bool voice_choose(JobRequest *job_request, Error *error) {
    bool has_reference = brings_reference(job_request->exchange);
    OWNED_JSON cJSON *given = body_member(&job_request->exchange->body, "voice", error);
    const char *name = name_of(given);
    if (!name) return refuse(error, "voice must be a name, or {\"id\": a name}");
    if (!*name || strcasecmp(name, OWN_VOICE) == 0) return true;
    bool is_openai_voice = fnmatch(OPENAI_VOICES, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
    Error problem = {0};
    OWNED_JSON cJSON *voice = voice_read(name, &problem);
    if (voice && has_reference && !is_openai_voice)
        return refuse(error, "voice and reference_audio each give the voice; keep one");
    if (voice && !has_reference) return use_saved_voice(job_request, voice, error);
    if (fnmatch("S[0-9]", name, 0) == 0) return job_request_set_text(job_request, "speaker", name, error);
    if (has_reference) return true; // the SDKs insist on some voice, so the name is only the recording's
    if (is_openai_voice)
        response_notice(&job_request->exchange->response, "no voice called %s is saved, so the model chooses one",
                        name);
    return is_openai_voice || refuse(error, "%s", problem.text);
}

bool voice_choose_lasting(JobRequest *job_request, Error *error) {
    const cJSON *body = job_request->exchange->body.members;
    const char *name = name_of(json_get(body, "voice"));
    OWNED_TEXT char *narrator = must_copy(name && *name ? name : OWN_VOICE);
    for (char *letter = narrator; *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
    if (!voice_choose(job_request, error)) return false;
    bool has_voice = brings_reference(job_request->exchange) || json_get(job_request->job, "reference_audio") ||
                     is_given(body, "narrator") || is_given(body, "seed");
    return has_voice || !job_request_field(job_request, "narrator") ||
           job_request_set_text(job_request, "narrator", narrator, error);
}
