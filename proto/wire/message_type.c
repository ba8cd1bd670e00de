#include "proto/wire/message_type.h"

#include <string.h>

#define X(id, name) [MESSAGE_##id] = (name),
static const char *const NAMES[MESSAGE_TYPE_COUNT] = {[MESSAGE_UNKNOWN] = "", MESSAGE_TYPES(X)};
#undef X

const char *message_type_name(MessageType type) {
    return NAMES[type];
}

MessageType message_type_named(const char *name) {
    for (MessageType type = 0; type < MESSAGE_TYPE_COUNT; type++)
        if (strcmp(NAMES[type], name) == 0) return type;
    return MESSAGE_UNKNOWN;
}

bool message_type_is_report(MessageType type) {
    static const bool is_report[MESSAGE_TYPE_COUNT] = {
        [MESSAGE_READY] = true,  [MESSAGE_PROGRESS] = true,    [MESSAGE_NOTICE] = true, [MESSAGE_TRACE] = true,
        [MESSAGE_FAILED] = true, [MESSAGE_UNREACHABLE] = true, [MESSAGE_OUTPUT] = true, [MESSAGE_CHECKPOINT] = true,
        [MESSAGE_USAGE] = true,  [MESSAGE_PREVIEW] = true,     [MESSAGE_PROBED] = true, [MESSAGE_LOST] = true,
        [MESSAGE_READ] = true,   [MESSAGE_FINISHED] = true,    [MESSAGE_DROPPED] = true};
    return is_report[type];
}
