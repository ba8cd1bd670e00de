#include "workers/formats/text/conventions.h"

#include "workers/formats/text/characters.h"
#include "workers/formats/text/pattern.h"

// Patterns see only this much of a text's end or start, so that their time does not grow with it.
enum { CONTEXT_BYTES = 48 };

#define WORD_START "(?<![\\p{L}\\p{N}])"
#define WORD_END "(?![\\p{L}\\p{N}])"

// Matches against the text's last word, with any space after it.
static bool end_matches(Pattern *pattern, const char *start, const char *end) {
    if (end - start > CONTEXT_BYTES) start = after(end - CONTEXT_BYTES);
    const char *space = end > start ? memrchr(start, ' ', (size_t)(end - start - 1)) : NULL;
    if (space) start = space + 1;
    return pattern_matches(pattern, start, (size_t)(end - start));
}

static bool start_matches(Pattern *pattern, const char *text) {
    size_t size = strnlen(text, CONTEXT_BYTES);
    while ((text[size] & 0xC0) == 0x80) size--;
    return pattern_matches(pattern, text, size);
}

#define TITLES                                                                                                        \
    "Mr|Mrs|Ms|Mx|Messrs|Mme|Mmes|Mlle|MM|Dr|Drs|Prof|Rev|Revd|Fr|Br|Msgr|Hon|Rt|Esq|Jr|Sr|Sra|Srta|Hr|St|Ste|Mt|Ft|" \
    "Adm|Brig|Capt|Cdr|Cmdr|Col|Cpl|Gen|Lieut|Lt|Maj|Pvt|Sgt|Det|Insp|Supt|Gov|Pres|Rep|Sen|Wm|Geo|Chas|Thos|Jas"
#define SHORT_FORMS "Ave|Blvd|Rd|Bros|Co|Corp|Inc|Ltd|Dept|Univ|Ph\\.D|vs?|viz|cf|approx|ca|bzw|vgl"
#define BEFORE_NUMBERS \
    "Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec|Nos?|Nr|Art|Op|(?i:ch|chap|eq|ex|figs?|pp?|para|pt|sec|vols?)"

bool ends_with_abbreviation(const char *start, const char *end, const char *next) {
    // An apostrophe or a hyphen before a letter makes it part of a word, as in "DON'T." or "Type-A."
    static Pattern abbreviation = {.source = WORD_START "(?:(?:(?i:mr|mrs|dr)|ST|" TITLES "|" SHORT_FORMS ")\\.|"
                                                        "(?<!\\p{L}['’-])(?!I)\\p{Lu}\\.|(?:\\p{L}\\.){2,})_? ?$"};
    static Pattern before_number = {.source = WORD_START "(?:" BEFORE_NUMBERS ")\\. ?$"};
    static Pattern number = {.source = "^(?:\\d|[IVXLC]{2,}" WORD_END ")"};
    static Pattern item_number = {.source = "^(?:\\d{1,3}|[IVXLC]+)\\. ?$"};
    return end_matches(&abbreviation, start, end) ||
           (end_matches(&before_number, start, end) && start_matches(&number, next)) ||
           pattern_matches(&item_number, start, (size_t)(end - start));
}

bool ends_with_sentence(const char *start, const char *end, const char *next) {
    static Pattern mark = {.source = "[.!?…。！？।؟][\\p{Pe}\\p{Pf}\"'_*]*$"};
    return end_matches(&mark, start, end) && !is_lowercase(next) && !ends_with_abbreviation(start, end, next);
}

#define TENS "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
#define FIRST_PARTS "well|ill|self|half|good|great|old|long|high|low|" TENS
#define LAST_PARTS                                                                                              \
    "known|called|looking|fashioned|minded|hearted|natured|tempered|eyed|haired|faced|headed|handed|colou?red|" \
    "shaped|sized|based|made|bred|born|free|like|rooms?|class|year|old|up|off|out|law"
#define SUFFIXES "ness|ish|ly|ing|ings|e[dnr]|e?st|less|ful|ward|fare|lu\\w+|le\\w+|itud\\w+|ev\\w+"

bool ends_inside_compound(const char *start, const char *end, const char *next) {
    static Pattern first_part = {.source = WORD_START "(?i:" FIRST_PARTS ")[-‐]$"};
    static Pattern suffix = {.source = "^(?:" SUFFIXES ")" WORD_END};
    static Pattern last_part = {.source = "^(?:(?:" LAST_PARTS ")" WORD_END "|\\p{N}|\\p{Lu}\\p{Ll}|\\p{L}+-\\p{L})"};
    // Typesetters leave no single letter before a break, and break a compound only at its hyphens.
    static Pattern unbroken = {.source = "(?:\\p{N}|" WORD_START "\\p{L}|\\p{L}-\\p{L}+)[-‐]$"};
    return end_matches(&unbroken, start, end) || start_matches(&last_part, next) ||
           (end_matches(&first_part, start, end) && !start_matches(&suffix, next));
}

#define DIVISIONS "chapter|chap\\.|book|part|volume|act|canto|letter|stave|chapitre|kapitel|cap[ií]tulo|capitolo|глава"
#define UNITS "one|two|three|four|five|six|seven|eight|nine"
#define NUMBER_WORDS                                                                                            \
    "(?:" TENS ")(?:[- ](?:" UNITS "))?|(?:thir|four|fif|six|seven|eigh|nine)teen|" UNITS "|ten|eleven|twelve|" \
    "(?:the )?(?:first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|last)|premier"
#define ROMAN "(?=[IVXLC])C{0,3}(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})"
#define BEFORE_TITLE "(?=[.:]?$|:|\\.?(?: ?[-–—]+ ?| )[\"'“‘_]?\\p{Lu})"
#define NAMED_PARTS "prologue|epilogue|preface|foreword|afterword|introduction|conclusion|appendix"

int heading_label_size(const char *start, const char *end) {
    enum { LONGEST_HEADING = 160 };
    static Pattern label = {.source = "^(?:(?=\\p{Lu})(?i:" DIVISIONS ") (?:\\d{1,4}|(?i:" ROMAN "|" NUMBER_WORDS
                                      "))" BEFORE_TITLE "|" ROMAN "(?=\\.?$|\\. \\P{Ll}+$)|(?=\\p{Lu})(?i:" NAMED_PARTS
                                      ")(?=\\.?$|:)|第[\\d〇零一二三四五六七八九十百千两]+[章回卷部](?=$|[ ：:、]))"};
    Span span;
    bool is_found = end - start <= LONGEST_HEADING && pattern_find(&label, start, (size_t)(end - start), 0, &span);
    return is_found ? (int)span.end : 0;
}
