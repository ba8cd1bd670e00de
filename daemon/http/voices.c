#include "daemon/http/voices.h"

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

bool voice_choose(JobRequest *job_request, Error *error) {
    const cJSON *body = job_request->exchange->body.members;
    bool has_reference = is_given(body, "ref_audio") || is_given(body, "reference_audio") ||
                         !TAILQ_EMPTY(&job_request->exchange->body.parts);
    OWNED_JSON cJSON *given = body_member(&job_request->exchange->body, "voice", error);
    const char *name = given ? json_text(given, "id", cJSON_GetStringValue(given)) : "";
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
