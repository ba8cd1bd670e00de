// An open chat, and what can be done in it. Every job goes to one daemon, whose prefix cache so serves each turn.
#pragma once

#include "client/chat/conversation.h"
#include "client/job/spec.h"

typedef struct {
    Arguments arguments;  // the command's options, without the flags that became the conversation's settings
    char *chats;          // the folder of all conversations
    char *continued_file; // NULL without --continue
    Conversation conversation;
    Connection connection;
    bool is_connecting; // the connection has to be closed
    bool is_over;       // the daemon has gone, or the user or SIGTERM has ended the chat
    JobSpec spec;
    char *first_message; // from --prompt, or NULL
} Chat;

// Close the chat even after a failure.
bool chat_open(Chat *chat, const Arguments *arguments, Error *error);
void chat_close(Chat *chat);

// Whether the model has the task, and that field in it unless `field` is NULL.
bool chat_can(const Chat *chat, const char *task, const char *field);

// Each takes the rest of the line that the user typed. One that fails leaves the conversation as it was, except that
// the part of an answer which came before Ctrl-C is kept.
typedef bool ChatAction(Chat *chat, const char *text, Error *error);
ChatAction chat_send, chat_retry, chat_undo, chat_restart, chat_attach, chat_imagine;
