// Where prose is cut into the segments that are spoken, and how little of that an edit changes.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/text.h"
#include "tests/unit/support.h"
#include "workers/formats/text/prose_0_1_0.h"
#include "workers/formats/text/segmenter.h"

#define FULL_LINE "The harbour was quiet that morning, and all of the boats lay still"

static Prose split(const char *text) {
    Prose prose = {0};
    assert_true(prose_add_split(&prose, text, &(Error){0}));
    return prose;
}

// The checkpoints of latentd 0.1.0 count its segments, so these must not change.
static Prose split_0_1_0(const char *text) {
    Prose prose = {0};
    prose_add_split_0_1_0(&prose, text);
    return prose;
}

// `expected` has "|" after each segment, or "¶" if a paragraph ends there.
static void assert_segments(Prose prose, const char *expected) {
    char joined[4096] = "", *end = joined;
    for (int i = 0; i < prose.count; i++)
        end = stpcpy(stpcpy(end, prose.segments[i].text), prose.segments[i].ends_paragraph ? "¶" : "|");
    prose_clear(&prose);
    assert_string_equal(joined, expected);
}

static void lines_are_unwrapped_into_paragraphs(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"One line\r\nand  the\tnext.\r\n \r\nAn end\n", "One line and the next.¶An end¶"},
        {"Before\n\n* * *\n\nAfter", "Before¶After¶"},
        {" \n\n---\n", ""},
        {"今天天气\n很好。", "今天天气很好。¶"},
        {FULL_LINE ".\nIt goes on.", FULL_LINE ". It goes on.¶"},
        {FULL_LINE ".\n  Indented, it\n  goes on.", FULL_LINE ".¶Indented, it goes on.¶"},
        {"I went to\nLondon with my aunt, who lived there.", "I went to London with my aunt, who lived there.¶"},
        {"Ask Mr.\nBrown for the keys to the shed and the boat.",
         "Ask Mr. Brown for the keys to the shed and the boat.¶"},
        {"The Storm\n" FULL_LINE, "The Storm¶" FULL_LINE "¶"},
        {FULL_LINE "\n- all of them - at noon.", FULL_LINE " - all of them - at noon.¶"},
        {"Pack:\n1. rope\n2. lamps", "Pack:¶1. rope¶2. lamps¶"},
        {"It was in\n1851\nthat it sank.", "It was in 1851 that it sank.¶"},
        {"It ended.\n\n1851\n\nIt began.", "It ended.¶1851¶It began.¶"},
        {"It was\n\n- 7 -\n\nthere.", "It was there.¶"},
        {"It ended.\n\n7\n\f2\n\nIt began.", "It ended.¶2¶It began.¶"},
        {"a nega-\n\n\fPage 8\n\ntive one", "a negative one¶"},
        {"a\033[0m \u2060b\u200D", "a[0m b\u200D¶"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) assert_segments(split(cases[i][0]), cases[i][1]);
}

static void only_a_compound_keeps_the_hyphen_at_a_line_s_end(void **state) {
    (void)state;
    assert_segments(
        split("well-\nknown, self-\ntaught, forty-\ntwo, odd-\nlooking, Anglo-\nSaxon, mother-in-\nlaw, X-\nray"),
        "well-known, self-taught, forty-two, odd-looking, Anglo-Saxon, mother-in-law, X-ray¶");
    assert_segments(split("self-\nish, ill-\nness, high-\nest, BEGIN-\nNING, pre-\nand post-war"),
                    "selfish, illness, highest, BEGINNING, pre- and post-war¶");
}

static void a_long_paragraph_is_cut_where_a_sentence_ends(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {". \"Why?\" she asked, and ", ".|\"Why?\" she asked, and "},
        {" said Sgt. Li. So ", " said Sgt. Li.|So "},
        {" said I. So ", " said I.|So "},
        {" said no. So ", " said no.|So "},
        {".’ ” So ", ".’ ”|So "},
        {"。“你好 ", "。|“你好 "},
        {" at No. 5 with J. R. Smith of the U.S. Navy ", " at No. 5 with J. R. Smith of the U.S. Navy "},
        {" paid 3.50 at a.org/?Q ", " paid 3.50 at a.org/?Q "},
    };
#define HALF FULL_LINE " " FULL_LINE " " FULL_LINE
    for (int i = 0; i < COUNT_OF(cases); i++) {
        OWNED_TEXT char *text = must_format(HALF "%s" HALF, cases[i][0]),
                        *expected = must_format(HALF "%s" HALF "¶", cases[i][1]);
        assert_segments(split(text), expected);
    }
    assert_segments(split(HALF HALF "! (...)"), HALF HALF "! (...)¶");
}

static char *repeated(const char *text, int times) {
    char *all = must_alloc(strlen(text) * times + 1), *end = all;
    for (int i = 0; i < times; i++) end = stpcpy(end, text);
    return all;
}

static void lines_are_unwrapped_as_in_0_1_0(void **state) {
    (void)state;
    assert_segments(split_0_1_0("One line\r\nand  the\tnext.\r\n \r\nA well-\nknown end\n"),
                    "One line and the next.¶A well-known end¶");
    assert_segments(split_0_1_0("It ends.\n  Indented, it\n  goes on."), "It ends.¶Indented, it goes on.¶");
    assert_segments(split_0_1_0("Before\n\n* * *\n\nAfter"), "Before¶After¶");
    assert_segments(split_0_1_0("今天天气\n很好。"), "今天天气很好。¶");
    assert_segments(split_0_1_0(" \n\n---\n"), "");
}

static void a_long_paragraph_is_cut_as_in_0_1_0(void **state) {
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
        assert_segments(split_0_1_0(text), expected);
    }
    OWNED_TEXT char *chinese = repeated("今天的天气很好。", 13), *twelve = repeated("今天的天气很好。", 12),
                    *expected = must_format("%s|今天的天气很好。¶", twelve);
    assert_segments(split_0_1_0(chinese), expected);
}

static char *letters_of(char *end, const char *text) {
    for (; *text; text++)
        if (!strchr(" \r\n", *text)) *end++ = *text;
    return end;
}

static void assert_nothing_is_lost(Prose (*splitter)(const char *), int rounds) {
    static const char *const pieces[] = {"a", "好", "é", "Word ", "b, ", "c. ", "d\n", "e。", "f\r\n\r\n", "g”"};
    enum { PIECES = 900, BYTES = 8 * PIECES };
    for (int round = 0; round < rounds; round++) {
        char text[BYTES], said[BYTES] = "", meant[BYTES] = "", *end = text;
        for (int i = 0; i < PIECES; i++) end = stpcpy(end, pieces[next_int(0, round % COUNT_OF(pieces))]);
        Prose prose = splitter(text);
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

static void nothing_is_lost_and_no_segment_is_long(void **state) {
    (void)state;
    assert_nothing_is_lost(split, 60);
    assert_nothing_is_lost(split_0_1_0, 100);
}

enum { WORDS = 7500, WORD_BYTES = 16 };

static void make_word(char *word, bool is_first, const char *mark) {
    int length = next_int(2, 8);
    for (int i = 0; i < length; i++) word[i] = (char)((is_first && i == 0 ? 'A' : 'a') + next_int(0, 25));
    strcpy(word + length, mark);
}

// One paragraph, with another put in before the word `inserted_at` if there is one.
static Prose split_words(char (*words)[WORD_BYTES], int inserted_at) {
    static char text[WORDS * WORD_BYTES];
    char *end = text;
    for (int i = 0; i < WORDS; i++) {
        if (i == inserted_at) end = stpcpy(end, "\n\nThis paragraph is new.\n\n");
        end = stpcpy(stpcpy(end, words[i]), " ");
    }
    return split(text);
}

static int count_new(const Prose *old, Prose edited) {
    int count = 0;
    for (int i = 0; i < edited.count; i++) {
        int same = 0;
        while (same < old->count && strcmp(old->segments[same].text, edited.segments[i].text) != 0) same++;
        count += same == old->count;
    }
    prose_clear(&edited);
    return count;
}

static void an_edit_changes_only_the_segments_at_it(void **state) {
    (void)state;
    enum { EDITS = 40 };
    static char words[WORDS][WORD_BYTES];
    for (int i = 0, left = 0; i < WORDS; i++) {
        bool is_first = left == 0;
        if (is_first) left = next_int(2, 30);
        make_word(words[i], is_first, --left == 0 ? "." : next_int(0, 9) ? "" : ",");
    }
    Prose old = split_words(words, -1);
    assert_in_range(old.count, 200, old.size / 175); // they hold at least 175 bytes on average
    for (int edit = 0; edit < EDITS; edit++) {
        char *word = words[next_int(0, WORDS - 1)], kept[WORD_BYTES];
        strcpy(kept, word);
        snprintf(word, WORD_BYTES, "%c%.*s%s", kept[0], next_int(1, 13), "0123456789012", kept + strcspn(kept, ".,"));
        assert_in_range(count_new(&old, split_words(words, -1)), 1, 2);
        assert_in_range(count_new(&old, split_words(words, 0)), 2, 4);
        strcpy(word, kept);
    }
    prose_clear(&old);
}

static void a_repeated_sentence_fills_its_segments(void **state) {
    (void)state;
    char text[4096] = "", *end = text;
    for (int i = 0; i < 200; i++) end = stpcpy(end, "The fox ran on. ");
    Prose prose = split(text);
    assert_int_equal(prose.count, ceil_div(200, 300 / 16));
    prose_clear(&prose);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(lines_are_unwrapped_into_paragraphs),
                                       cmocka_unit_test(only_a_compound_keeps_the_hyphen_at_a_line_s_end),
                                       cmocka_unit_test(a_long_paragraph_is_cut_where_a_sentence_ends),
                                       cmocka_unit_test(lines_are_unwrapped_as_in_0_1_0),
                                       cmocka_unit_test(a_long_paragraph_is_cut_as_in_0_1_0),
                                       cmocka_unit_test(nothing_is_lost_and_no_segment_is_long),
                                       cmocka_unit_test(an_edit_changes_only_the_segments_at_it),
                                       cmocka_unit_test(a_repeated_sentence_fills_its_segments)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
