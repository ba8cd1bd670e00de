#include "client/commands/commands.h"

#include <limits.h>
#include <string.h>

#define WITH(option) (UINT64_C(1) << OPTION_##option)
#define DAEMON (WITH(STATE) | WITH(SERVER))
#define ANY_JOB                                                                                              \
    (WITH(MODEL) | WITH(JOB) | WITH(FROM) | WITH(PROMPT_FILE) | WITH(ENCODING) | WITH(VOICE) | WITH(COUNT) | \
     WITH(PRIORITY) | WITH(SUBMITTER) | WITH(PRECISION) | WITH(KERNELS) | WITH(NOISE) | WITH(NO_RECORD) |    \
     WITH(DRY_RUN) | DAEMON | WITH(QUIET))
#define SOUND_FILES (WITH(FORMAT) | WITH(FORCE) | WITH(SUBTITLES) | WITH(SEGMENTS))
#define RUN_OPTIONS                                                                                       \
    (ANY_JOB | WITH(OUTPUT) | WITH(FRESH) | WITH(THREADS) | WITH(DEVICE) | WITH(REPORT) | WITH(TENSORS) | \
     WITH(TRACE) | WITH(NO_PREVIEW))
#define TASK_WITH(options) command_run, RUN_OPTIONS | (options), .takes_job = true, .max_operands = 1, .is_task = true
#define TASK TASK_WITH(0)
#define PLAIN (DAEMON | WITH(QUIET))
#define LISTING (DAEMON | WITH(JSON))

const Command COMMANDS[] = {
    {"imagine", "PROMPT", "draw a picture from text", NULL, TASK},
    {"edit", "PROMPT", "draw a picture from pictures and text", NULL, TASK},
    {"ask", "PROMPT", "answer a question, about pictures or not", "Piped text goes before the prompt.", TASK},
    {"chat", "[MODEL]", "hold a conversation, with pictures",
     "/help lists its commands. Ctrl-C stops an answer, and Ctrl-D leaves. The fields hold for every answer, except "
     "that --image goes with the first message, which --prompt may give. Off a terminal, each line of standard input "
     "is a message.",
     command_chat,
     WITH(MODEL) | WITH(CONTINUE) | WITH(PRIORITY) | WITH(SUBMITTER) | WITH(PRECISION) | WITH(KERNELS) | WITH(THREADS) |
         WITH(DEVICE) | WITH(NO_PREVIEW) | PLAIN,
     .max_operands = 1, .takes_job = true, .other_task = "ask"},
    {"interleave", "PROMPT", "write a page of text and pictures", NULL, TASK},
    {"speak", "TEXT", "speak a text, or a whole book", NULL, TASK_WITH(SOUND_FILES)},
    {"score", "PROMPT", "give the log-probabilities of a given answer or picture, in a safetensors file",
     "Give --answer, --picture, or a --tensor-file that --tensors has saved. The result has `tokens` and their "
     "`logprobs`, in natural logs under the model alone, and their sum is shown.",
     TASK},
    {"reconstruct", "FILE", "pass a picture or a sound through a model's autoencoder and back", NULL,
     TASK_WITH(WITH(FORMAT))},
    {"encode", "FILE", "encode a picture or a sound as a latent or as codes, in a safetensors file", NULL, TASK},
    {"decode", "FILE", "decode such a file to a picture or a sound", NULL, TASK_WITH(WITH(FORMAT))},
    {"run", "[MODEL] [PROMPT]", "any of these, by --task, --job or --from",
     "The job runs on your latentd if there is one, and otherwise on a private one that ends with it. Interrupting it "
     "cancels it, and repeating the command goes on where it stopped. A model that answers, named alone, opens a chat.",
     command_run, RUN_OPTIONS | SOUND_FILES, .takes_job = true, .max_operands = 2},
    {"submit", "[PROMPT]", "queue a job or a batch, and print its id",
     "The id is printed once the jobs are on the disk. The task is the model's first unless --task names another. "
     "--seed is the batch's seed, from which each sample's derives.",
     command_submit,
     WITH(FRESH) | ANY_JOB | WITH(BATCH) | WITH(FORMAT) | WITH(COLUMN) | WITH(KEEP_EXTRA) | WITH(CARRY) | WITH(EACH) |
         WITH(SWEEP) | WITH(SUFFIX) | WITH(LABEL) | WITH(KEY),
     .max_operands = 1, .takes_job = true},
    {"wait", "ID...", "wait until jobs or batches have ended",
     "Exits with 1, naming them, if any failed or was cancelled.", command_wait, PLAIN, .min_operands = 1,
     .max_operands = INT_MAX},
    {"get", "ID", "save the result of a job, or the results of a batch",
     "A batch goes into a folder, with a manifest.jsonl; files that are already there are not fetched again. Or -o "
     "names one file for it all: a .png is a labelled grid, a .csv, .tsv or .jsonl is a table with the answers, and an "
     ".npz is the array that FID's evaluator reads. Missing results are named, with exit status 1. Without -o, "
     "--subtitles and --segments save no sound.",
     command_get,
     PLAIN | WITH(OUTPUT) | WITH(NAME) | WITH(ROWS) | WITH(TILE) | WITH(PARTIAL) | WITH(TENSORS) | SOUND_FILES,
     .min_operands = 1, .max_operands = 1},
    {"watch", "[ID]", "follow a job, a batch or the whole queue",
     "With an id it ends as wait does; without one, on Ctrl-C. --json prints an event on each line, starting with the "
     "current state.",
     command_watch, LISTING | WITH(NO_PREVIEW), .max_operands = 1},
    {"jobs", "[ID]", "list jobs", NULL, command_jobs, LISTING | WITH(STATUS) | WITH(LIMIT), .max_operands = 1},
    {"batches", "", "list batches", NULL, command_batches, LISTING | WITH(LIMIT), .max_operands = 0},
    {"workers", "", "list the worker processes", NULL, command_workers, LISTING, .max_operands = 0},
    {"top", "", "show the queue, the workers and the jobs in flight, live", "q quits. Off a terminal it prints once.",
     command_top, LISTING, .max_operands = 0},
    {"cancel", "ID...", "cancel jobs or batches", "Their checkpoints are kept for retry.", command_change, PLAIN,
     .min_operands = 1, .max_operands = INT_MAX},
    {"retry", "ID...", "queue failed and cancelled jobs again", "It also makes lost or damaged results again.",
     command_change, PLAIN | WITH(FRESH), .min_operands = 1, .max_operands = INT_MAX},
    {"priority", "ID... N", "change the priority of jobs or batches", "N is from -1000 to 1000, and higher goes first.",
     command_change, PLAIN, .min_operands = 2, .max_operands = INT_MAX},
    {"remove", "[ID...]", "remove jobs or batches, with their results",
     "A running job must be cancelled first. --status, which may list several with commas between, and --older-than "
     "select among the given jobs, or among all. They keep results that nobody has collected, unless given --force, "
     "and --older-than alone keeps queued jobs.",
     command_remove, PLAIN | WITH(STATUS) | WITH(OLDER_THAN) | WITH(FORCE) | WITH(DRY_RUN), .max_operands = INT_MAX},
    {"pause", "[ID...]", "hold jobs, or the whole queue, at their checkpoints",
     "Running jobs stop at once and free the workers. A pause outlasts a restart of the daemon.", command_change, PLAIN,
     .max_operands = INT_MAX},
    {"resume", "[ID...]", "end a pause or a drain", NULL, command_change, PLAIN | WITH(NODE), .max_operands = INT_MAX},
    {"drain", "", "start no more jobs, and wait for the running ones",
     "New jobs are still accepted. They start after resume, or when the daemon next starts. A drained node stays so "
     "until `resume --node`, through restarts.",
     command_drain, PLAIN | WITH(NODE), .max_operands = 0},
    {"scale", "ROLE=N...", "set the number of workers in a role",
     "The roles are vision, text, head and vae. A worker that is no longer wanted first finishes its jobs. This holds "
     "until the daemon reloads its config file or stops.",
     command_scale, PLAIN, .min_operands = 1, .max_operands = INT_MAX},
    {"nodes", "", "list the machines that run jobs", NULL, command_nodes, LISTING, .max_operands = 0},
    {"invite", "node|client|api [NAME]", "print the line that enrols another machine or program",
     "A node runs jobs, a client submits them, and api is for programs that speak HTTP. The line holds a secret key, "
     "called NAME, which is shown this once "
     "and serves any number of machines. A client's or an API key reaches only the jobs that were submitted with it, "
     "unless it is made with --all-jobs. The daemon must have been started with --listen, or for api with --http.",
     command_invite, PLAIN | WITH(HOST) | WITH(ALL_JOBS) | WITH(URL) | WITH(SERVICE), .min_operands = 1,
     .max_operands = 2},
    {"keys", "", "list the keys that invite has made", NULL, command_keys, LISTING, .max_operands = 0},
    {"revoke", "NAME...", "withdraw keys", "Nodes and clients that came with them are cut off at once.", command_revoke,
     PLAIN, .min_operands = 1, .max_operands = INT_MAX},
    {"backup", "FILE|-", "save the jobs, results and keys as a tar archive",
     "It is the store as it was at one moment, whether or not jobs are running, and only you can read it. A name that "
     "ends in .gz, .bz2, .xz or .zst is compressed. Exits with 1, naming them, if any files were lost or damaged. To "
     "restore it, stop the daemon and unpack it into an empty state folder: tar -xf FILE -C DIR.",
     command_backup, WITH(STATE), .min_operands = 1, .max_operands = 1},
    {"df", "", "show the disk space that models, their copies and results take", NULL, command_df, LISTING,
     .max_operands = 0},
    {"prune", "[KIND...]", "free the disk space of what is not in use",
     "Alone it frees what can be made again: converted copies, nodes' fetched copies, and downloads that no model "
     "uses. Name converted, fetched or downloads to free only those. `latent prune results` removes the jobs whose "
     "results have been collected, and `latent prune runs` what runs without a daemon have kept: checkpoints and "
     "books.",
     command_prune, PLAIN | WITH(OLDER_THAN) | WITH(DRY_RUN), .max_operands = INT_MAX},
    {"pull", "[NAME|ORG/REPO[@REVISION]]", "fetch and install a published model",
     "Without a name it lists the short names. Files go into the Hugging Face cache, are checked against their hashes "
     "and are not fetched twice; repeating an interrupted pull goes on where it stopped. It prints the installed name.",
     command_pull, PLAIN | WITH(JSON) | WITH(AS) | WITH(BASE) | WITH(WEIGHTS) | WITH(FILES), .max_operands = 1},
    {"models", "[add NAME FILE... | remove NAME...]", "list the installed models, or add or remove one",
     "add links to a folder or to weight files, which stay where they are; with --base they may be a bare fine-tune, "
     "and with --copy --replace a training loop may go on overwriting them. remove also frees its converted copies, "
     "and what pull downloaded for it alone. Both remove and --replace refuse a model that queued or running jobs "
     "need.",
     command_models, PLAIN | WITH(JSON) | WITH(BASE) | WITH(WEIGHTS) | WITH(COPY) | WITH(REPLACE) | WITH(FORCE),
     .max_operands = INT_MAX},
    {"voices", "[add NAME | remove NAME]", "list the saved voices, or add or remove one",
     "add keeps a copy of a recording, with its transcript, for `latent speak --voice NAME`. Clone a voice only with "
     "its owner's consent.",
     command_voices, WITH(JSON) | WITH(REFERENCE_AUDIO) | WITH(REFERENCE_TEXT), .max_operands = 2},
    {"inspect", "NAME|PATH", "show what a model, a weight file or a listing of tensors holds",
     "Lists its family, tasks, weights by role, and the tensors that it lacks or that nothing reads. Exits with 2 if "
     "the model cannot run.",
     command_inspect, WITH(MODEL) | WITH(NAMES) | LISTING, .max_operands = 1},
    {"bench", "", "measure this machine at each precision",
     "Takes a few seconds and 800 MB, and needs no model. Run it while nothing else does.", command_bench,
     WITH(KERNELS) | WITH(THREADS) | WITH(JSON), .max_operands = 0},
    {0},
};

const Command *command_named(const char *name) {
    for (const Command *command = COMMANDS; command->name; command++)
        if (strcmp(command->name, name) == 0) return command;
    return NULL;
}

// What other tools call their commands.
static const char *const HABITS[][2] = {
    {" list ls ", "`latent models` lists the models, and `latent jobs` the jobs"},
    {" ps status ", "`latent top` shows what is running, and `latent workers` the processes"},
    {" rm delete ", "`latent models remove NAME` removes a model, and `latent remove ID` a job"},
    {" serve server start ", "the daemon is `latentd`, and `latentd --http 7448` also serves HTTP"},
    {" stop kill ", "`latent cancel ID` cancels a job"},
    {" show info ", "`latent inspect NAME` shows what a model holds"},
    {" draw generate ", "`latent imagine` draws, and `latent ask` answers"},
    {" download install search ", "`latent pull` lists and fetches published models"},
    {" create cp import ", "`latent models add NAME FOLDER` installs a model of your own"},
    {" version -v -V ", "`latent --version` prints the version"},
};

bool command_refuse_unknown(const char *name, Error *error) {
    for (int i = 0; i < COUNT_OF(HABITS); i++)
        if (text_lists(HABITS[i][0], name)) return refuse(error, "unknown command \"%s\"; %s", name, HABITS[i][1]);
    Suggestion suggestion = {.typed = name};
    for (const Command *command = COMMANDS; command->name; command++) suggestion_consider(&suggestion, command->name);
    if (suggestion.name) return refuse(error, "unknown command \"%.60s\"; did you mean %s?", name, suggestion.name);
    return refuse(error, "unknown command \"%.60s\"; latent --help lists them", name);
}
