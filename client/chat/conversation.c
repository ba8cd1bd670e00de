#include "client/chat/conversation.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "proto/job/content_parts.h"
#include "proto/settings/environment.h"
#include "proto/util/digest.h"
#include "proto/util/file.h"
#include "proto/util/save.h"

#define CONVERSATION_FILE "conversation.json"
#define PICTURE_PREFIX "picture-"
enum { MAX_FILE_BYTES = 4 << 20 };

char *chats_folder(void) {
    return user_path("XDG_DATA_HOME", ".local/share", "latentd/chats");
}

char *chats_folder_open(Error *error) {
    OWNED_TEXT char *folder = chats_folder();
    OWNED_TEXT char *parent = folder ? folder_of(folder) : NULL;
    if (!folder)
        refuse(error, "there is no folder for conversations; set HOME or XDG_DATA_HOME");
    else if (folder_make(parent, ACCESSPERMS, error) && folder_make(folder, S_IRWXU, error) &&
             chmod(folder, S_IRWXU) != 0)
        refuse(error, "cannot make %s private: %s; point XDG_DATA_HOME elsewhere", folder, strerror(errno));
    return error->kind == ERROR_NONE ? must_copy(folder) : NULL;
}

bool chats_save_file(const char *path, struct iovec bytes, Error *error) {
    mode_t usual = umask(S_IRWXG | S_IRWXO);
    bool is_saved = save_file(path, &bytes, 1, error);
    umask(usual);
    return is_saved;
}

static Conversation conversation_in(const char *chats, const char *name) {
    return (Conversation){chats, path_from(chats, name), -1, cJSON_CreateObject(), cJSON_CreateArray(), true};
}

Conversation conversation_new(const char *chats) {
    char date[32] = "";
    struct tm now;
    if (localtime_r(&(time_t){time(NULL)}, &now)) (void)strftime(date, sizeof date, "%Y%m%d-%H%M%S", &now); // it fits
    OWNED_TEXT char *name = must_format("%s-%08x", date, random_u32());
    return conversation_in(chats, name);
}

char *conversation_file(const Conversation *conversation) {
    return path_from(conversation->folder, CONVERSATION_FILE);
}

static bool take_folder(Conversation *conversation, Error *error) {
    if (conversation->lock >= 0) return true;
    if (!folder_make(conversation->folder, S_IRWXU, error)) return false;
    int lock = open(conversation->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0) return fault(error, "cannot open %s: %s", conversation->folder, strerror(errno));
    // A file system that has no locks for folders, such as NFS, does without.
    if (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        close(lock);
        return refuse(error, "the last conversation is open in another `latent chat`; leave that first");
    }
    conversation->lock = lock;
    return true;
}

static const char *find_latest(const char *chats, const cJSON *names) {
    const char *latest = NULL;
    struct timespec newest = {0};
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = must_format("%s/%s/" CONVERSATION_FILE, chats, name->valuestring);
        struct stat status;
        if (stat(path, &status) != 0 || status.st_mtim.tv_sec < newest.tv_sec ||
            (status.st_mtim.tv_sec == newest.tv_sec && status.st_mtim.tv_nsec < newest.tv_nsec))
            continue;
        newest = status.st_mtim;
        latest = name->valuestring;
    }
    return latest;
}

static bool check_job(const cJSON *job, const char *folder, const char *path, Error *error) {
    const cJSON *turns = json_get(job, "messages"), *pictures = json_get(job, "images"), *turn, *picture;
    if (!cJSON_IsArray(turns) || !turns->child) return refuse(error, "%s has no messages", path);
    int count = 0;
    cJSON_ArrayForEach (turn, turns) count += turn_picture_count(turn);
    if (count != cJSON_GetArraySize(pictures) || (pictures && !cJSON_IsArray(pictures)))
        return refuse(error, "the images in %s do not match its messages", path);
    cJSON_ArrayForEach (picture, pictures) {
        OWNED_TEXT char *file = path_from(folder, cJSON_IsString(picture) ? picture->valuestring : "?");
        if (!file_exists(file)) return refuse(error, "its picture %s is missing", file);
    }
    return true;
}

bool conversation_open_latest(Conversation *conversation, const char *chats, Error *error) {
    OWNED_JSON cJSON *names = folder_list(chats, "*", error);
    const char *latest = find_latest(chats, names);
    *conversation = conversation_in(chats, latest ? latest : "");
    conversation->is_saved = false;
    if (!latest) return refuse(error, "there is no conversation to continue in %s; leave out --continue", chats);
    if (!take_folder(conversation, error)) return false;
    OWNED_TEXT char *path = conversation_file(conversation);
    Error damage = {0};
    OWNED_JSON cJSON *job = json_read_object(path, MAX_FILE_BYTES, &damage);
    if (!job || !check_job(job, conversation->folder, path, &damage))
        return refuse(error,
                      "the last conversation is damaged, and is left as it is; mend it, move its folder away, or leave "
                      "out --continue: %s",
                      damage.text);
    cJSON_Delete(conversation->job);
    conversation->job = json_move(&job);
    return true;
}

static bool has_messages(const Conversation *conversation) {
    return cJSON_GetArraySize(json_get(conversation->job, "messages")) > 0;
}

static bool remove_unused(const Conversation *conversation, Error *error) {
    OWNED_TEXT char *file = conversation_file(conversation);
    if (!file_exists(file)) return folder_remove(conversation->folder, error);
    OWNED_JSON cJSON *names = folder_list(conversation->folder, PICTURE_PREFIX "*", error);
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = path_from(conversation->folder, name->valuestring);
        if (!json_lists(json_get(conversation->job, "images"), name->valuestring) && unlink(path) != 0)
            fault(error, "cannot remove %s: %s", path, strerror(errno));
    }
    return error->kind == ERROR_NONE;
}

void conversation_close(Conversation *conversation) {
    Error error = {0};
    if (conversation->lock >= 0 && conversation->is_saved && !remove_unused(conversation, &error))
        log_line("%s", error.text);
    if (conversation->lock >= 0) close(conversation->lock);
    free(conversation->folder);
    json_free(&conversation->job);
    json_free(&conversation->attached);
}

bool conversation_attach(Conversation *conversation, const char *path, struct iovec picture, Error *error) {
    const char *extension = path_extension(path);
    OWNED_TEXT char *name = must_format(PICTURE_PREFIX "%.16s%.8s", digest_of(picture.iov_base, picture.iov_len).hex,
                                        *extension && is_plain_name(extension + 1) ? extension : "");
    OWNED_TEXT char *copy = path_from(conversation->folder, name);
    return take_folder(conversation, error) && chats_save_file(copy, picture, error) &&
           cJSON_AddItemToArray(conversation->attached, cJSON_CreateString(name));
}

bool conversation_commit(Conversation *conversation, cJSON **job, Error *error) {
    cJSON_Delete(conversation->job);
    conversation->job = json_move(job);
    OWNED_TEXT char *path = conversation_file(conversation), *text = cJSON_Print(conversation->job);
    if (has_messages(conversation))
        conversation->is_saved =
            take_folder(conversation, error) && chats_save_file(path, (struct iovec){text, strlen(text)}, error);
    else
        conversation->is_saved =
            unlink(path) == 0 || errno == ENOENT || fault(error, "cannot remove %s: %s", path, strerror(errno));
    return conversation->is_saved;
}

static cJSON *list_in(cJSON *job, const char *name) {
    cJSON *list = cJSON_GetObjectItemCaseSensitive(job, name);
    return list ? list : cJSON_AddArrayToObject(job, name);
}

void turns_add(cJSON *job, const char *role, const char *text, const cJSON *pictures) {
    cJSON *parts = cJSON_CreateArray(), *turn = cJSON_CreateObject();
    const cJSON *picture;
    cJSON_ArrayForEach (picture, pictures) {
        parts_add_picture(parts);
        cJSON_AddItemToArray(list_in(job, "images"), cJSON_Duplicate(picture, false));
    }
    parts_add_text(parts, text, "");
    json_set_text(turn, "role", role);
    json_set(turn, "content", parts_to_content(&parts));
    cJSON_AddItemToArray(list_in(job, "messages"), turn);
}

bool turns_drop_answer(cJSON *job) {
    for (const cJSON *turns = list_in(job, "messages"); turns->child; turns_drop_last(job))
        if (json_text_is(turns->child->prev, "role", "user")) return true;
    return false;
}

void turns_drop_last(cJSON *job) {
    cJSON *turns = list_in(job, "messages"), *pictures = list_in(job, "images");
    OWNED_JSON cJSON *last = cJSON_DetachItemFromArray(turns, cJSON_GetArraySize(turns) - 1);
    for (int left = turn_picture_count(last); left > 0; left--)
        cJSON_DeleteItemFromArray(pictures, cJSON_GetArraySize(pictures) - 1);
    if (!pictures->child) cJSON_DeleteItemFromObjectCaseSensitive(job, "images"); // a text model has no such field
}

int turn_picture_count(const cJSON *turn) {
    const cJSON *parts = json_get(turn, "content"), *part;
    int count = 0;
    cJSON_ArrayForEach (part, parts) count += json_text_is(part, "type", "image");
    return count;
}

const char *turn_text(const cJSON *turn) {
    const char *text = json_text(turn, "content", parts_last_text(json_get(turn, "content")));
    return text ? text : "";
}
