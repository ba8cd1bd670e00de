// Preloaded into any of the programs: in place of each sync, passes its descriptor to the socket $POWER_CUTS, where
// tests/harness/power_cuts.py records what has become durable.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

// `scope` is 'f' for the file or folder, and 's' for its whole file system. The recorder hangs up when it is done.
static int record(int descriptor, char scope) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", getenv("POWER_CUTS"));
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&scope, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);

    int recorder = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (TEMP_FAILURE_RETRY(connect(recorder, (struct sockaddr *)&address, sizeof address)) != 0 ||
        TEMP_FAILURE_RETRY(sendmsg(recorder, &message, 0)) != 1 || TEMP_FAILURE_RETRY(read(recorder, &scope, 1)) != 0)
        abort();
    return close(recorder);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
int fsync(int descriptor) {
    return record(descriptor, 'f');
}

int fdatasync(int descriptor) {
    return record(descriptor, 'f');
}

int syncfs(int descriptor) {
    return record(descriptor, 's');
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
