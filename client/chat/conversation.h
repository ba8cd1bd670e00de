// A chat's conversation, and the folder in which it is saved.
//
// The folder holds conversation.json, which is a job file for `ask`, and a copy of each picture. It is made on first
// use, only its user can read it, and it is locked while a chat has it open.
#pragma once

#include <sys/uio.h>

#include "proto/util/json.h"

typedef struct {
    const char *chats; // the folder of all conversations
    char *folder;
    int lock;        // -1 until the folder exists
    cJSON *job;      // settings, `messages`, and in `images` the names of their pictures
    cJSON *attached; // the names of the pictures that go with the next message
    bool is_saved;   // whether the file, or its absence, matches `job`
} Conversation;

// The folder of all conversations, or NULL if the user has no home. The caller frees the path.
char *chats_folder(void);
// The same, after making it private.
char *chats_folder_open(Error *error);

// Saves a file that only its user can read.
bool chats_save_file(const char *path, struct iovec bytes, Error *error);

Conversation conversation_new(const char *chats);
// Opens the one that was saved last. A damaged one is refused and left as it is. Close it even after a failure.
bool conversation_open_latest(Conversation *conversation, const char *chats, Error *error);
// Removes the pictures that no message uses, and the folder if there is no message.
void conversation_close(Conversation *conversation);

// The caller frees the path.
char *conversation_file(const Conversation *conversation);

bool conversation_attach(Conversation *conversation, const char *path, struct iovec picture, Error *error);

// Takes `*job` as the conversation's new state, and saves it.
bool conversation_commit(Conversation *conversation, cJSON **job, Error *error);

// These change a copy of the conversation's job, so that a turn which fails leaves no trace. `pictures` may be NULL.
void turns_add(cJSON *job, const char *role, const char *text, const cJSON *pictures);
// Removes what follows the user's last message. Returns false if there is no such message.
bool turns_drop_answer(cJSON *job);
// Removes the last message, and its pictures.
void turns_drop_last(cJSON *job);

int turn_picture_count(const cJSON *turn);
const char *turn_text(const cJSON *turn);
