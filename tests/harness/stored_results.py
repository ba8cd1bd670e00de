"""Puts chosen results into a daemon's store, for what no tiny model would make, or not in good time."""

import hashlib
import io
import json
import os
import sqlite3
from contextlib import closing

EXTENSIONS = {"png": "png", "text": "txt"}


def png_of(picture):
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def finish_with(daemon, batch, kind, contents):
    """Marks the jobs of a paused batch as done, with the given bytes as their results, in turn and over again."""
    entries = [json.dumps([{"kind": kind, "size": len(c), "sha256": hashlib.sha256(c).hexdigest()}]) for c in contents]
    with closing(sqlite3.connect(daemon.state / "jobs.sqlite")) as store, store:
        ids = [row[0] for row in store.execute("SELECT id FROM jobs WHERE submission = ? ORDER BY id", [batch[1:]])]
        paths = [daemon.state / f"results/{number}-0.{EXTENSIONS[kind]}" for number in ids]
        for place, (number, path) in enumerate(zip(ids, paths, strict=True)):
            if place < len(contents):
                path.write_bytes(contents[place])
            else:
                os.link(paths[place % len(contents)], path)
            done = "UPDATE jobs SET state = 'done', results = ? WHERE id = ?"
            store.execute(done, [entries[place % len(contents)], number])
    return paths
