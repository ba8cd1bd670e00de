"""One short book in each format, with what such files hold besides its words."""

import io
import zipfile

from PIL import Image

TITLE, AUTHOR = "The Harbour", "Ada Brown"
CHAPTERS = {
    "Chapter I: The Boats": "Chapter I\n\nThe Boats\n\nThe harbour was quiet that morning. See the map.",
    "Chapter II: The Wind": "Chapter II\n\nThe Wind\n\nThe wind rose at the café, a well-known place.",
}
TEXT = "\n\n".join(CHAPTERS.values())

GUTENBERG = """The Project Gutenberg eBook of The Harbour

Title: The Harbour
Author: Ada Brown
Release date: May 1, 2001

*** START OF THE PROJECT GUTENBERG EBOOK THE
HARBOUR ***

Produced by Some Volunteers

[Illustration]

CONTENTS

 CHAP.                     PAGE
 Chapter I. The Boats . . . . 1
 Chapter II. The Wind . . . . 9

Chapter I

The Boats

The harbour was _quiet_ that[Pg 2]
morning.[1] See the map (https://example.org/map.png).

Chapter II

The Wind

The wind rose at the café, a well-
known place.

*** END OF THE PROJECT GUTENBERG EBOOK THE HARBOUR ***

Updated editions will replace the previous one.
"""

MARKDOWN = """---
title: "The Harbour"
author: Ada Brown
---

## Contents

1. [The Boats](#one)
2. [The Wind](#two)

# Chapter I
## The Boats

The **harbour** was `quiet` that morn-
ing. See [the map](https://example.org/map_1.png).

![a boat](boat.png) <!-- draw it again -->

# Chapter II
## The Wind

> The wind rose at the caf&eacute;, a <i>well-known</i> place.
"""

FIRST = """<h2 id="one">Chapter I</h2><h3>The Boats</h3><script>go()</script>
<p><img alt="T" src="t.png"/>he har<span class="pagenum">[2]</span>bour was <em>quiet</em>
that morning.<a href="#note"><sup>1</sup></a> See <a href="https://example.org/">the map</a>.</p>
<img alt="a boat" src="boat.png"/><p hidden="">Unseen</p>"""
SECOND = """<h2><a id="two"/>Chapter II</h2><h3>The Wind</h3>
<p>The wind <span role="doc-pagebreak">9</span>rose at the caf&eacute;, a well-known place.</p>"""
HTML = f"""<!DOCTYPE html><html><head><title>{TITLE}</title><meta name="author" content="{AUTHOR}">
<style>p {{}}</style></head><body><h2>Contents</h2><table><tr><td><a href="#one">I</a><td>The Boats</table>
{FIRST}{SECOND}"""


def xhtml(body):
    return f"""<?xml version="1.0"?><!DOCTYPE html PUBLIC "-//W3C//DTD XHTML 1.1//EN" "xhtml11.dtd">
<html xmlns="http://www.w3.org/1999/xhtml" xmlns:epub="http://www.idpf.org/2007/ops">
<head><title/></head><body>{body}</body></html>"""


def cover():
    file = io.BytesIO()
    Image.new("RGB", (8, 12), "navy").save(file, "PNG")
    return file.getvalue()


def archive(files, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as zipped:
        for name, content in files.items():
            if content is not None:
                zipped.writestr(name, content)
    return file.getvalue()


def epub(version=3, changes=None, compression=zipfile.ZIP_DEFLATED, folder=""):
    """Both chapters are in text/all of it.xhtml. `changes` replaces files, or with None removes them."""
    targets = dict(zip(CHAPTERS, ("text/all%20of%20it.xhtml", "./text/all%20of%20it.xhtml#two"), strict=True))
    links = "".join(f'<li><a href="{href}">{title}</a></li>' for title, href in targets.items())
    points = "".join(
        f'<navPoint><navLabel><text>{title}</text></navLabel><content src="{href}"/></navPoint>'
        for title, href in targets.items()
    )
    metadata, manifest, spine = {
        2: (
            '<dc:creator opf:role="ill">Bo Li</dc:creator><meta name="cover" content="art"/>',
            '<item id="art" href="art.png"/><item id="ncx" href="toc.ncx" media-type="application/x-dtbncx+xml"/>',
            "",
        ),
        3: (
            '<dc:creator id="bo">Bo Li</dc:creator><meta refines="#bo" property="role">ill</meta>',
            '<item id="art" href="art.png" properties="cover-image"/>'
            '<item id="nav" href="nav.xhtml" properties="nav"/>',
            '<itemref idref="nav"/>',
        ),
    }[version]
    files = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": '<container><rootfiles><rootfile full-path="book/all.opf"/></rootfiles></container>',
        "book/all.opf": f"""<package xmlns="http://www.idpf.org/2007/opf" xmlns:opf="http://www.idpf.org/2007/opf">
<metadata xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:title>{TITLE}</dc:title><dc:creator>{AUTHOR}</dc:creator>
{metadata}</metadata><manifest><item id="all" href="text/all%20of%20it.xhtml"/>{manifest}</manifest>
<spine>{spine}<itemref idref="all"/></spine></package>""",
        "book/nav.xhtml": xhtml(f'<h1>Contents</h1><nav epub:type="toc"><ol>{links}</ol></nav>'),
        "book/toc.ncx": f"<ncx><navMap>{points}</navMap></ncx>",
        # Its headings are plain paragraphs, so that only the navigation tells the chapters.
        "book/text/all of it.xhtml": xhtml((FIRST + SECOND).replace("h2", "p").replace("h3", "p")),
        "book/art.png": cover(),
    }
    return archive({folder + name: content for name, content in (files | (changes or {})).items()}, compression)
