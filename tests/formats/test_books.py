"""Books: what is read from each format, what the model is given, and what is refused."""

import base64
import json
import re
import struct
import subprocess
import zipfile
from pathlib import Path

import pytest

from harness import BUILD, books, checkpoint, random_picture

pytestmark = pytest.mark.shared_daemon

INPUTS = Path(__file__).parents[1] / "inputs"
TEXT_FILE = "book/text/all of it.xhtml"
MB = 1 << 20


def worker(*arguments, stdin, build=BUILD):
    command = [build / "bin/latent-worker", *arguments]
    return json.loads(subprocess.run(command, input=stdin, capture_output=True, check=True).stdout)


def read(content, name="book", build=BUILD / "sanitized"):
    return worker("book", name, stdin=content.encode() if isinstance(content, str) else content, build=build)


def chapters_of(book):
    text, starts = book["prompt"].encode(), [entry["start"] for entry in book["contents"]]
    pieces = [text[start:end].decode().strip() for start, end in zip(starts, [*starts[1:], None], strict=True)]
    return dict(zip((entry["title"] for entry in book["contents"]), pieces, strict=True))


def encryption(algorithm):
    method = f'<EncryptedData><EncryptionMethod Algorithm="{algorithm}"/></EncryptedData>'
    return {"META-INF/encryption.xml": f"<encryption>{method}</encryption>"}


FORMATS = {
    "EPUB 2": lambda: books.epub(2),
    "EPUB 3": lambda: books.epub(3),
    "EPUB zipped in its folder": lambda: books.epub(folder="The Harbour/"),
    "EPUB with obfuscated fonts": lambda: books.epub(changes=encryption("http://www.idpf.org/2008/embedding")),
    "EPUB of HTML, with no navigation": lambda: books.epub(2, {TEXT_FILE: books.HTML, "book/toc.ncx": None}),
    "Markdown": lambda: books.MARKDOWN,
    "Markdown with spaces at its lines' ends": lambda: books.MARKDOWN.replace("\n", " \n"),
    "HTML": lambda: books.HTML,
    "HTML in its own encoding": lambda: (
        books.HTML.replace("&eacute;", "é").replace("<head>", '<head><meta charset="windows-1252">').encode("cp1252")
    ),
    "plain text": lambda: books.GUTENBERG,
    "plain text from Windows": lambda: books.GUTENBERG.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_book(name):
    book = read(FORMATS[name]())
    assert (book["title"], book["author"], book["prompt"]) == (books.TITLE, books.AUTHOR, books.TEXT)
    assert chapters_of(book) == books.CHAPTERS
    cover = {"name": "cover.png", "data": base64.b64encode(books.cover()).decode()}
    assert book.get("cover") == (cover if "EPUB" in name else None)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            '<p>See chapter <a href="#3">3</a> for 10<sup>6</sup> of the 1<sup>st</sup>.',
            "See chapter 3 for 10^6 of the 1st.",
        ),
        ('<p><span class="pagenum">2 and the rest, in a span left open', "2 and the rest, in a span left open"),
        ("<p><ruby>港<rt>みなと</rt></ruby>\nは", "港は"),
        ("<div>It rained.<br>It stopped.<table><tr><td>Rope<td>2</table>", "It rained.\n\nIt stopped.\n\nRope, 2"),
        ("# A\n\n1851. It sank.[^n]\n\n[^n]: So they say.", "A\n\n1851. It sank.\n\n1. So they say."),
        ("Contents\n\nI wrote this in a week.\n\nI\n\nIt began.", None),
        ("Contents\n\nThe Ebb 1\n\nI\n\nOut.\n\nI\n\nIn.", "I\n\nOut.\n\nI\n\nIn."),
        ("2 * 3 * 4 is snake_case for <this> and [S1] (laugh) in a[i].", None),
    ],
)
def test_real_words_stay(content, expected):
    assert read(content)["prompt"] == (expected or content)


def test_a_sentence_that_begins_like_a_heading_starts_no_chapter():
    assert "contents" not in read(
        "Part one of the plan failed.\n\nSo.\n\nBook two seats.\n\nSo.\n\nChapter 3 was lost."
    )


def test_a_contents_page_without_numbers_ends_where_the_book_begins():
    listed = "Contents\n\n Chapter I. The Boats\n Chapter II. The Wind\n\n"
    assert chapters_of(read(listed + books.TEXT)) == books.CHAPTERS


def test_a_part_s_heading_joins_its_first_chapter_and_names_bare_numbers():
    body = '<h1 id="p">Ebb</h1><h2 id="a">I</h2><p>Out.</p><h2 id="b">II</h2><p>In.</p>'
    part, *inner = (
        f'<li><a href="text/all%20of%20it.xhtml#{id}">{title}</a>'
        for id, title in zip("pab", ["Ebb", "I", "II"], strict=True)
    )
    nav = f'<nav epub:type="toc"><ol>{part}<ol>{"</li>".join(inner)}</li></ol></li></ol></nav>'
    book = read(books.epub(changes={TEXT_FILE: books.xhtml(body), "book/nav.xhtml": books.xhtml(nav)}))
    assert chapters_of(book) == {"Ebb: I": "Ebb\n\nI\n\nOut.", "Ebb: II": "II\n\nIn."}


def test_a_damaged_cover_is_left_out():
    assert "cover" not in read(books.epub(changes={"book/art.png": books.cover()[:12]}))


def test_a_cover_in_any_format_is_kept_and_a_drawing_is_reported(daemon, breeze):
    random_picture(8, 8).save("art.gif")
    gif = Path("art.gif").read_bytes()
    assert base64.b64decode(read(books.epub(changes={"book/art.png": gif}))["cover"]["data"]) == gif
    drawn = books.epub(changes={"book/art.png": "<svg/>"})
    result = daemon.programs.run("speak", "--prompt-file", "-", *breeze, "--dry-run", stdin=drawn)
    assert b"--cover gives another" in result.stderr


def test_an_entity_is_never_fetched():
    Path("other.txt").write_text("Elsewhere")
    declarations = f'<!DOCTYPE html [<!ENTITY own "Here"><!ENTITY other SYSTEM "{Path("other.txt").absolute()}">]>'
    assert read(books.epub(2, {TEXT_FILE: declarations + "<html><p>&own;</p></html>"}))["prompt"] == "Here"
    assert "entity &other;" in read(books.epub(2, {TEXT_FILE: declarations + "<html><p>&other;</p></html>"}))["error"]


def understating_its_text():
    data = books.epub(changes={TEXT_FILE: "<p>" + "x" * 5000})
    return data.replace(struct.pack("<I", 5003), struct.pack("<I", 1000))


def reading_one_file_often():
    package = zipfile.ZipFile(Path("book.epub")).read("book/all.opf").decode()
    spine = package.replace('<itemref idref="all"/>', '<itemref idref="all"/>' * 80)
    return books.epub(changes={"book/all.opf": spine, TEXT_FILE: f"<p><!--{' ' * MB}--></p>"})


AES = encryption("http://www.w3.org/2001/04/xmlenc#aes128-cbc")
REFUSED = {
    "Adobe's DRM": lambda: books.epub(changes=AES | {"META-INF/rights.xml": "<rights/>"}),
    "Readium LCP's DRM": lambda: books.epub(changes=AES | {"META-INF/license.lcpl": "{}"}),
    "is a PDF": lambda: b"%PDF-1.7\n",
    "is a Kindle book": lambda: bytes(60) + b"BOOKMOBI",
    "is a Word document": lambda: books.archive({"word/document.xml": "<w/>"}),
    "is damaged or cut short": lambda: books.epub()[:900],
    "is damaged in book/text": understating_its_text,
    "lacks its file book/text/all of it.xhtml": lambda: books.epub(changes={TEXT_FILE: None}),
    "holds no text": lambda: books.epub(changes={TEXT_FILE: books.xhtml('<img src="page.png"/>')}),
    "limit of 10000 files": lambda: books.epub(changes=dict.fromkeys(map(str, range(10_000)), ""), compression=0),
    "limit of 16 MB": lambda: books.epub(changes={TEXT_FILE: " " * (16 * MB + 1)}),
    "limit of 8 MB": lambda: "x" * (8 * MB + 1),
    "limit of 5000 chapters": lambda: "# A\nb\n" * 5001,
    "past the limit of 200": lambda: "<div>" * 300 + "deep",
    "not UTF-8 text at line 2": lambda: b"a\ncaf\xe9",
}


@pytest.mark.parametrize("expected", REFUSED)
def test_what_cannot_be_spoken_is_refused_by_name(expected):
    answer = read(REFUSED[expected](), build=BUILD if "limit" in expected else BUILD / "sanitized")
    assert expected in answer["error"]
    assert answer["cause"] == "input"


@pytest.mark.slow
def test_what_is_unpacked_in_all_is_limited():
    Path("book.epub").write_bytes(books.epub())
    assert "limit of 64 MB" in read(reading_one_file_often(), build=BUILD)["error"]


def spoken(path):
    job = read(path.read_bytes(), path.name, BUILD) | {"task": "speak", "prose": True}
    return [segment["text"] for segment in worker("segments", "breeze", stdin=json.dumps(job).encode())["segments"]]


PROSE = {
    "speech/hyphen.txt": "The lighthouse keeper had an extraordinary memory for negative remarks.",
    "speech/softhyphen.txt": "An extraordinary memory, a fine office, zerowidth.",
    "speech/heading-lines.txt": None,
    "speech/zh-lines.txt": None,
    "speech/list.txt": "Things to pack\nrope\ntwo lamps\nbread",
    "speech/markdown.txt": "Chapter One\nThe harbour was quiet. See the map.",
    "text/story.html": "The tide is in.",
    "speech/formfeed.txt": "The harbour was quiet that morning and the boats lay still.",
}


@pytest.mark.parametrize("name", PROSE)
def test_the_model_is_given_words_alone(name):
    assert spoken(INPUTS / name) == (PROSE[name] or (INPUTS / name).read_text()).splitlines()


@pytest.mark.parametrize("name", ["italic", "jan", "lt", "pm", "single"])
def test_no_segment_ends_at_an_abbreviation(name):
    path = INPUTS / f"speech/abbr-{name}.txt"
    assert spoken(path) == re.split(r" (?=Then)", path.read_text().replace("_", ""))


def test_chinese_is_cut_at_ascii_marks_too():
    path = INPUTS / "speech/zh-ascii.txt"
    segments = spoken(path)
    assert "".join(segments) == path.read_text().strip()
    assert all(segment[-1] in ".?!" and len(segment.encode()) <= 300 for segment in segments)


@pytest.fixture
def breeze():
    return ["-m", checkpoint("tiny", "breeze"), "--max-tokens", 1]


def test_a_book_s_file_becomes_the_fields_of_its_job(daemon, breeze):
    def fields(*arguments, **options):
        return daemon.jobs(daemon.submit(*arguments, *breeze, **options), full=True)[0]["record"]["job"]

    Path("book.epub").write_bytes(books.epub())
    job = fields("--prompt-file", "book.epub", "--author", "A. Brown", "--chapters", 2)
    assert chapters_of(job) == books.CHAPTERS
    assert [job[name] for name in ("title", "author", "cover", "chapters")] == [
        books.TITLE,
        "A. Brown",
        ["cover.png"],
        "2",
    ]
    assert fields("--prompt-file", "-", stdin=books.MARKDOWN.encode())["prompt"] == books.TEXT
    untouched = fields("--prompt-file", "-", "--prose", "no", stdin=books.MARKDOWN.encode())
    assert (untouched["prompt"], untouched.get("title")) == (books.MARKDOWN.rstrip(), None)
    Path("book.md").write_text(books.MARKDOWN)
    each = fields("--each", "*.md")
    assert (chapters_of(each), each["title"]) == (books.CHAPTERS, books.TITLE)


def test_what_is_wrong_with_a_book_s_job_is_said_at_once(daemon, breeze, tiny):
    Path("book.epub").write_bytes(books.epub())
    Path("book.pdf").write_bytes(b"%PDF-1.7\n")
    assert "PDF" in daemon.refusal("speak", "--prompt-file", "book.pdf", *breeze)
    assert "the book has 2" in daemon.refusal("speak", "--prompt-file", "book.epub", "--chapters", "2-3", *breeze)
    assert "only speak takes" in daemon.refusal("submit", "--prompt-file", "book.epub", "-m", tiny)
    assert "book.pdf cannot be read as a picture" in daemon.refusal("speak", "Hi.", "--cover", "book.pdf", *breeze)


def test_a_dry_run_lists_the_chapters_asked_for_and_counts_only_their_time(daemon):
    def dry_run(*flags):
        arguments = ["--prompt-file", "book.md", "--dry-run", "-m", checkpoint("tiny", "breeze"), *flags]
        return daemon("speak", *arguments).decode()

    def seconds(**fields):
        job = read(Path("book.md").read_bytes(), build=BUILD) | {"task": "speak"} | fields
        answer = daemon.client.ask("submit", model=str(checkpoint("tiny", "breeze")), job=job, dry_run=True)
        return answer["estimate"]["seconds"]

    Path("book.md").write_text("# Long\n\n" + "The fox ran on.\n\n" * 900 + "# Short\n\nIt ended.\n")
    *lines, time = dry_run("--chapters", 2, "--title", "A\033[2J").splitlines()
    assert lines == [
        "chapter 2: Short",
        "   902  Short",
        "   903  It ended.",
        "",
        "title: A\\x1b[2J",
        "chapter  segments       speech  title",
        "      2         2          1 s  Short",
        "2 segments, about 1 s of speech",
    ]
    assert time.startswith("1 job would take")
    assert "fox" not in dry_run("--quiet")
    assert seconds(chapters="2") < seconds() / 10
