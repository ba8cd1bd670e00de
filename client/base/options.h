// Every option of `latent`, as data. Parsing, --help, the manual page and completion all read this table.
#pragma once

typedef enum {
    OPTION_MODEL,
    OPTION_OUTPUT,
    OPTION_JOB,
    OPTION_FROM,
    OPTION_PROMPT_FILE,
    OPTION_ENCODING,
    OPTION_VOICE,
    OPTION_COUNT,
    OPTION_BATCH,
    OPTION_FORMAT,
    OPTION_COLUMN,
    OPTION_KEEP_EXTRA,
    OPTION_CARRY,
    OPTION_EACH,
    OPTION_SWEEP,
    OPTION_SUFFIX,
    OPTION_LABEL,
    OPTION_PRIORITY,
    OPTION_KEY,
    OPTION_SUBMITTER,
    OPTION_CONTINUE,
    OPTION_FRESH,
    OPTION_DRY_RUN,
    OPTION_NO_RECORD,
    OPTION_PRECISION,
    OPTION_KERNELS,
    OPTION_THREADS,
    OPTION_DEVICE,
    OPTION_REPORT,
    OPTION_TENSORS,
    OPTION_SUBTITLES,
    OPTION_SEGMENTS,
    OPTION_TRACE,
    OPTION_NOISE,
    OPTION_NAME,
    OPTION_ROWS,
    OPTION_TILE,
    OPTION_FORCE,
    OPTION_PARTIAL,
    OPTION_STATUS,
    OPTION_OLDER_THAN,
    OPTION_LIMIT,
    OPTION_BASE,
    OPTION_WEIGHTS,
    OPTION_COPY,
    OPTION_REPLACE,
    OPTION_AS,
    OPTION_FILES,
    OPTION_NAMES,
    OPTION_REFERENCE_AUDIO,
    OPTION_REFERENCE_TEXT,
    OPTION_NODE,
    OPTION_HOST,
    OPTION_ALL_JOBS,
    OPTION_URL,
    OPTION_SERVICE,
    OPTION_JSON,
    OPTION_NO_PREVIEW,
    OPTION_STATE,
    OPTION_SERVER,
    OPTION_QUIET,
    OPTION_HELP,
    OPTION_TOTAL
} OptionId;

_Static_assert(OPTION_TOTAL <= 64, "a command lists its options as the bits of a uint64_t");

typedef struct {
    const char *name;
    const char *value; // the value's name in help, or NULL for a switch
    const char *help;
    char letter;
    const char *choices; // the values that completion offers, separated by spaces
} Option;

extern const Option OPTIONS[OPTION_TOTAL];
