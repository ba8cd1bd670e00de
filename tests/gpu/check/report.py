"""The report file. It grows a line at a time, so that even a run that is killed leaves one."""

import re
import socket
import threading
from pathlib import Path

# An absolute path outside the system's own folders may name a person or a project.
PRIVATE_PATH = re.compile(r"(?<![\w.>~/])/(?!(?:usr|lib|lib64|dev|proc|sys)/)(?:[^\s/:'\"]+/)+")


class Report:
    def __init__(self, path, folders):
        """`folders` gives the words that stand for some folders. Their names may hold spaces."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self.file = path.open("w", buffering=1, encoding="utf-8")
        folders = {Path.home(): "~", **folders}
        self.folders = sorted(
            ((str(folder), word) for folder, word in folders.items() if folder != folder.parent),
            key=lambda pair: -len(pair[0]),
        )
        self.host = re.compile(rf"(?<![\w/-]){re.escape(socket.gethostname())}(?![\w/-])")
        self.lock = threading.RLock()

    def redacted(self, text):
        for folder, word in self.folders:
            text = re.sub(rf"(?<![\w>~]){re.escape(folder)}(?![\w-])", word, text)
        text = re.sub(r"\b(GPU|MIG)-[0-9a-f-]{36}", r"\1-<uuid>", text)
        return self.host.sub("<host>", PRIVATE_PATH.sub(".../", text))

    def keep(self, text):
        """For the file alone."""
        with self.lock:
            self.file.write(self.redacted(text) + "\n")

    def show(self, text):
        """For the terminal alone, which may have gone."""
        try:
            with self.lock:
                print(text, flush=True)
        except OSError:
            pass

    def say(self, text):
        self.keep(text)
        self.show(text)
