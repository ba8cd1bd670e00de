// The voice NAME is a folder with a copy of the recording and a voice.json, which is written last.
#include "client/voices.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/child.h"
#include "client/commands.h"
#include "client/draft.h"
#include "client/progress.h"
#include "client/screen.h"
#include "proto/environment.h"
#include "proto/field.h"
#include "proto/file.h"
#include "proto/job.h"
#include "proto/save.h"
#include "proto/text.h"

#define VOICE_FILE "voice.json"

enum { VOICE_VERSION = 1, MAX_VOICE_BYTES = 1 << 20, MAX_NAME_BYTES = 100, SHOWN_BYTES = 60 };

static char *voices_folder(Error *error) {
    char *folder = user_path("XDG_DATA_HOME", ".local/share", "latentd/voices");
    if (!folder) refuse(error, "voices are kept under the home folder; set HOME or XDG_DATA_HOME");
    return folder;
}

// Names match in any letter case.
static char *folder_for(const char *name, Error *error) {
    if (!is_plain_name(name) || strlen(name) > MAX_NAME_BYTES)
        refuse(error, "a voice's name is up to %d letters, digits and . _ -, not \"%.60s\"", MAX_NAME_BYTES, name);
    OWNED_TEXT char *all = error->kind ? NULL : voices_folder(error);
    char *folder = all ? must_format("%s/%s", all, name) : NULL;
    for (char *letter = folder ? basename(folder) : ""; *letter; letter++) *letter = (char)tolower(*letter);
    return folder;
}

cJSON *voice_names(Error *error) {
    OWNED_TEXT char *folder = voices_folder(error);
    if (!folder) return NULL;
    cJSON *names = folder_exists(folder) ? folder_list(folder, "*", error) : cJSON_CreateArray();
    for (cJSON *name = names ? names->child : NULL, *next; name; name = next) {
        OWNED_TEXT char *path = must_format("%s/%s/" VOICE_FILE, folder, name->valuestring);
        next = name->next;
        if (!file_exists(path)) cJSON_Delete(cJSON_DetachItemViaPointer(names, name));
    }
    return names;
}

// With its recording's whole path.
static cJSON *read_voice(const char *name, Error *error) {
    OWNED_TEXT char *folder = folder_for(name, error), *path = folder ? path_from(folder, VOICE_FILE) : NULL;
    if (path && !file_exists(path)) {
        OWNED_JSON cJSON *names = voice_names(error);
        OWNED_TEXT char *listed = json_join(names);
        refuse(error, "voice \"%s\" is not among those saved (%s); `latent voices add` saves one", name,
               *listed ? listed : "none");
    }
    OWNED_JSON cJSON *voice = error->kind ? NULL : json_read_object(path, MAX_VOICE_BYTES, error);
    if (json_int(voice, "v", 0) > VOICE_VERSION) refuse(error, "%s is from a later release; upgrade latent", path);
    if (error->kind) return NULL;
    OWNED_TEXT char *recording = must_format("%s/%s", folder, basename(json_text(voice, "reference_audio", "")));
    json_set_text(voice, "reference_audio", recording);
    cJSON_DeleteItemFromObject(voice, "v");
    return json_move(&voice);
}

bool voice_expand(cJSON *fields, Error *error) {
    static const char *const names[] = {"reference_audio", "reference_text"};
    OWNED_TEXT char *name = take_text(fields, "voice", error);
    OWNED_JSON cJSON *voice = name && *name ? read_voice(name, error) : NULL;
    for (int i = 0; voice && i < COUNT_OF(names); i++) {
        OWNED_JSON cJSON *own = take_member(fields, names[i], error);
        if (own) refuse(error, "voice and %s each give the voice; keep one", names[i]);
        json_set_copy(fields, names[i], json_get(voice, names[i]));
    }
    return error->kind == ERROR_NONE;
}

static bool add(const char *name, const char *recording, const char *transcript, Error *error) {
    if (!recording || !transcript) return refuse(error, "a voice needs --reference-audio and --reference-text");
    if (!utf8_is_valid(transcript, strlen(transcript)) || !transcript[strspn(transcript, " \t\r\n")])
        return refuse(error, "--reference-text must be what the recording says, in UTF-8");
    OWNED_TEXT char *folder = folder_for(name, error), *path = folder ? path_from(folder, VOICE_FILE) : NULL;
    if (!folder) return false;
    if (file_exists(path)) return refuse(error, "voice \"%s\" exists; `latent voices remove %s` makes way", name, name);
    OWNED_JSON cJSON *voice = ask_worker("measure", recording, error);
    if (!voice || error_from_json(voice, error)) {
        error_prefix(error, "--reference-audio");
        return false;
    }
    struct iovec sound;
    OWNED_TEXT char *bytes = sound.iov_base = file_read(recording, MAX_INPUT_BYTES, &sound.iov_len, error);
    const char *extension = path_extension(recording);
    OWNED_TEXT char *copy =
        must_format("%s/recording%.8s", folder, *extension && is_plain_name(extension + 1) ? extension : "");
    json_set_number(voice, "v", VOICE_VERSION);
    json_set_text(voice, "reference_audio", basename(copy));
    json_set_text(voice, "reference_text", transcript);
    OWNED_TEXT char *text = cJSON_Print(voice);
    return bytes && folder_make(folder, 0700, error) && save_file(copy, &sound, 1, error) &&
           save_file(path, (struct iovec[]){{text, strlen(text)}, {"\n", 1}}, 2, error);
}

static bool remove_voice(const char *name, Error *error) {
    OWNED_JSON cJSON *voice = read_voice(name, error);
    if (!voice) return false;
    const char *recording = json_text(voice, "reference_audio", "");
    OWNED_TEXT char *folder = folder_of(recording), *path = path_from(folder, VOICE_FILE);
    if (unlink(path) != 0 || (unlink(recording) != 0 && errno != ENOENT) || (rmdir(folder) != 0 && errno != ENOTEMPTY))
        return fault(error, "cannot remove %s: %s", folder, strerror(errno));
    return true;
}

static bool list(bool as_json, Error *error) {
    OWNED_JSON cJSON *names = voice_names(error), *voices = cJSON_CreateArray(), *lines = cJSON_CreateArray();
    lines_add(lines, "%-20s  %7s  %s", "NAME", "SECONDS", "TRANSCRIPT");
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        cJSON *voice = read_voice(name->valuestring, error);
        if (!cJSON_AddItemToArray(voices, voice)) return false;
        json_set_text(voice, "name", name->valuestring);
        OWNED_TEXT char *transcript = value_text(json_get(voice, "reference_text"));
        lines_add(lines, "%-20s  %7.1f  %.*s", name->valuestring, json_number(voice, "seconds", 0),
                  (int)utf8_complete_length(transcript, strnlen(transcript, SHOWN_BYTES)), transcript);
    }
    OWNED_TEXT char *text = cJSON_Print(voices);
    if (names && as_json) puts(text);
    if (names && !as_json) lines_print(json_move(&lines), stdout);
    return names != NULL;
}

bool command_voices(const Arguments *arguments, Error *error) {
    const char *const *options = arguments->options, *action = arguments->operands[0];
    int count = arguments->operand_count;
    if (count == 2 && strcmp(action, "add") == 0 && !options[OPTION_JSON])
        return add(arguments->operands[1], options[OPTION_REFERENCE_AUDIO], options[OPTION_REFERENCE_TEXT], error);
    bool is_plain = !options[OPTION_REFERENCE_AUDIO] && !options[OPTION_REFERENCE_TEXT];
    if (count == 0 && is_plain) return list(options[OPTION_JSON], error);
    if (count == 2 && strcmp(action, "remove") == 0 && is_plain && !options[OPTION_JSON])
        return remove_voice(arguments->operands[1], error);
    return refuse(error, "the forms are `latent voices [--json]`, `latent voices add NAME --reference-audio FILE "
                         "--reference-text TEXT` and `latent voices remove NAME`");
}
