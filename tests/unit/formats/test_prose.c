// Where latentd 0.1.0 cut a text into segments. Its checkpoints count them, so these must not change.
#include <stdlib.h>
#include <string.h>

#include "proto/util/text.h"
#include "tests/unit/support.h"
#include "workers/formats/text/prose_0_1_0.h"

// `expected` has "|" after each segment, or "¶" if a paragraph ends there.
static void assert_split(const char *text, const char *expected) {
    Prose prose = {0};
    prose_add_split_0_1_0(&prose, text);
    char joined[4096] = "", *end = joined;
    for (int i = 0; i < prose.count; i++)
        end = stpcpy(stpcpy(end, prose.segments[i].text), prose.segments[i].ends_paragraph ? "¶" : "|");
    prose_clear(&prose);
    assert_string_equal(joined, expected);
}

static char *repeated(const char *text, int times) {
    char *all = must_alloc(strlen(text) * times + 1), *end = all;
    for (int i = 0; i < times; i++) end = stpcpy(end, text);
    return all;
}

static void lines_are_unwrapped_into_paragraphs(void **state) {
    (void)state;
    assert_split("One line\r\nand  the\tnext.\r\n \r\nA well-\nknown end\n",
                 "One line and the next.¶A well-known end¶");
    assert_split("It ends.\n  Indented, it\n  goes on.", "It ends.¶Indented, it goes on.¶");
    assert_split("Before\n\n* * *\n\nAfter", "Before¶After¶");
    assert_split("今天天气\n很好。", "今天天气很好。¶");
    assert_split(" \n\n---\n", "");
}

static void a_long_paragraph_is_cut_after_a_sentence(void **state) {
    (void)state;
    OWNED_TEXT char *filler = repeated("word ", 52);
    static const char *const cases[][2] = {
        {"ends.\" Then Dr. Li and J. Smith paid 3.50 for it.", "ends.\"|Then Dr. Li and J. Smith paid 3.50 for it.¶"},
        {"ends. \"Why?\" she asked, and went on for a while.", "ends.|\"Why?\" she asked, and went on for a while.¶"},
        {"goes on, past the usual length of a segment, to its end. More.",
         "goes on, past the usual length of a segment, to its end.|More.¶"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        OWNED_TEXT char *text = must_format("%s%s", filler, cases[i][0]),
                        *expected = must_format("%s%s", filler, cases[i][1]);
        assert_split(text, expected);
    }
    OWNED_TEXT char *chinese = repeated("今天的天气很好。", 13), *twelve = repeated("今天的天气很好。", 12),
                    *expected = must_format("%s|今天的天气很好。¶", twelve);
    assert_split(chinese, expected);
}

static char *letters_of(char *end, const char *text) {
    for (; *text; text++)
        if (!strchr(" \r\n", *text)) *end++ = *text;
    return end;
}

static void nothing_is_lost_and_no_segment_is_long(void **state) {
    (void)state;
    static const char *const pieces[] = {"a", "好", "é", "Word ", "b, ", "c. ", "d\n", "e。", "f\r\n\r\n", "g”"};
    enum { PIECES = 900, BYTES = 8 * PIECES };
    for (int round = 0; round < 100; round++) {
        char text[BYTES], said[BYTES] = "", meant[BYTES] = "", *end = text;
        for (int i = 0; i < PIECES; i++) end = stpcpy(end, pieces[next_int(0, round % COUNT_OF(pieces))]);
        Prose prose = {0};
        prose_add_split_0_1_0(&prose, text);
        end = said;
        for (const Segment *segment = prose.segments; segment < prose.segments + prose.count; segment++) {
            assert_in_range(strlen(segment->text), 1, 600);
            assert_true(utf8_is_valid(segment->text, strlen(segment->text)));
            end = letters_of(end, segment->text);
        }
        letters_of(meant, text);
        assert_string_equal(said, meant);
        prose_clear(&prose);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(lines_are_unwrapped_into_paragraphs),
                                       cmocka_unit_test(a_long_paragraph_is_cut_after_a_sentence),
                                       cmocka_unit_test(nothing_is_lost_and_no_segment_is_long)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
