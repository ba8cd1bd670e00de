#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proto/job/device.h"
#include "proto/settings/environment.h"
#include "proto/util/units.h"
#include "workers/runtime/commands/commands.h"
#include "workers/runtime/serve.h"

static const char USAGE[] =
    "Usage: latent-worker describe|inspect|outline|check|files MODEL [--progress]\n"
    "       latent-worker adapter ADAPTER [--progress [MODEL]]\n"
    "       latent-worker placeholder FILE\n"
    "       latent-worker preflight MODEL INPUTS\n"
    "       latent-worker families\n"
    "       latent-worker bench THREADS:KERNELS\n"
    "       latent-worker record PICTURE|SOUND\n"
    "       latent-worker measure SOUND\n"
    "       latent-worker book NAME\n"
    "       latent-worker segments FAMILY\n"
    "       latent-worker convert png|jpeg|webp [QUALITY [WIDTH HEIGHT]]\n"
    "       latent-worker thumbnail WIDTHxHEIGHT\n"
    "       latent-worker encode rf64|flac|ogg|opus|mp3|aac|m4a|m4b [COVER-BYTES TAG-BYTES]\n"
    "       latent-worker ROLE[@DEVICE] ADDRESS PID [HOST FIRST-PORT LAST-PORT]\n"
    "\n"
    "The process in which models run. latentd and latent start it; you should not need to.\n"
    "\n"
    "  describe   print a model's description as JSON; with --progress, after a line of JSON now and then while it\n"
    "             hashes the weights\n"
    "  inspect    the same, or that of a bare listing of tensors\n"
    "  outline    a description without the hashes, for which no weight is read\n"
    "  check      the same, after loading every role as a job would\n"
    "  placeholder\n"
    "             print the byte ranges that a sparse weight file needs before it can be checked, as JSON\n"
    "  files      print the files that another machine needs to run a model, as JSON\n"
    "  adapter    the same for an adapter; or check that it fits MODEL\n"
    "  preflight  name the first row on standard input whose files, in INPUTS, or whose prompt the model would refuse\n"
    "  families   print the tasks and fields of every model family as JSON\n"
    "  bench      print this machine's speeds as JSON\n"
    "  record     print the job that a picture or a sound records, as JSON\n"
    "  measure    print a sound file's length, as JSON\n"
    "  book       print the text, chapters, title, author and cover of the book on standard input, as JSON\n"
    "  segments   print the segments that the job on standard input would speak, as JSON\n"
    "  convert    copy a result from standard input to standard output, in that format\n"
    "  encode     the same for a sound, which follows that many bytes of a cover and of tags\n"
    "  thumbnail  shrink the picture on standard input to fit, and print its size as a line of JSON and then its RGB\n"
    "  ROLE       work as vision, text, head or vae for the daemon with that address and process id,\n"
    "             sharing the cores through the file that it passes as descriptor 3; with a host,\n"
    "             it also takes parcels from other machines, on the first free one of those ports\n";

static bool work(char **arguments, int count, Error *error) {
    if (count != 3 && count != 6) return refuse(error, "bad arguments; see latent-worker --help");
    log_to_journal_if_there();
    long daemon = strtol(arguments[2], NULL, 10);
    // Ctrl-C, a hang-up and a scheduler's warning reach the whole process group, but they are the daemon's to act on.
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || signal(SIGINT, SIG_IGN) == SIG_ERR ||
        signal(SIGHUP, SIG_IGN) == SIG_ERR || signal(SIGUSR1, SIG_IGN) == SIG_ERR ||
        signal(SIGPIPE, SIG_IGN) == SIG_ERR)
        return fault(error, "cannot set up signals: %s", strerror(errno));
    if (getppid() != daemon) return fault(error, "the daemon, process %ld, is not this worker's parent", daemon);
    OWNED_TEXT char *role_at_device = must_copy(arguments[0]);
    char *device = role_at_device;
    int role = role_named(strsep(&device, "@"), error);
    if (role < 0) return false;
    ServeOptions options = {role, arguments[1], CORES_DESCRIPTOR, .host = arguments[3]};
    return device_parse(device ? device : "cpu", "the device", &options.device, error) &&
           (!options.host || (parse_whole(arguments[4], "a port", 0, UINT16_MAX, &options.first_port, error) &&
                              parse_whole(arguments[5], "a port", 0, UINT16_MAX, &options.last_port, error))) &&
           serve(options, error);
}

int main(int argc, char **argv) {
    Error error = {0};
    const char *command = argc > 1 ? argv[1] : "";
    if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0 || (argc == 3 && strcmp(argv[2], "--help") == 0))
        fputs(USAGE, stdout);
    else if (strcmp(command, "--version") == 0)
        puts("latent-worker " LATENT_VERSION);
    else if (argc < 2 || !command_dispatch(command, argv + 2, argc - 2, &error))
        work(argv + 1, argc - 1, &error);
    if (error.kind != ERROR_NONE) log_failure("%s", error.text);
    return (int)error.kind;
}
