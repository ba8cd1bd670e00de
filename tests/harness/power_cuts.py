"""A folder that loses what was not synced, through tests/preloads/power_cuts.c.

A file keeps the bytes that it had at its last sync, and a folder the entries that it had at its own. Just before each
sync ends, two images are taken: one with only that, and one in which all entries have reached the disk too, so that
files may be empty or short. An image maps each path to its bytes, its link's target, or None for a folder.
"""

import itertools
import os
import re
import shutil
import socket
import stat
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from socketserver import ThreadingUnixStreamServer

from harness import BUILD

LOG_SYNC_SECONDS = 0.02  # so that whatever does not wait for the log's sync overtakes it
# Images that differ only in these temporary files, locks and logs are tried once.
IGNORED = re.compile(r"(/\.latent-\d[^/]*|/reserve|-shm|\.lock|\.log|\.conf)$")


def path_of(descriptor):
    return Path(f"/proc/self/fd/{descriptor}")


class Disk:
    """What is in `root` at the start is durable. Programs must run under `wrapper`, while it is `recording`.

    A test keeps `promises` up to date: by name, a function that checks something which has been acknowledged.
    """

    def __init__(self, root):
        self.root, self.promises = Path(root).absolute(), {}
        self.root.mkdir(exist_ok=True)
        self.lock = threading.Lock()
        self.inodes = {}  # a descriptor of each, which keeps its number from being used again
        self.synced = {}  # by inode, a file's bytes or a folder's entries
        self.counter, self.numbers = itertools.count(1), {}  # by inode, the number of the sync that gave those
        self.images = {}  # each distinct one, with all the promises that it must keep

    @contextmanager
    def recording(self):
        self.top = self.hold(self.root)
        self.synced = self.read_all(self.top)
        with (
            tempfile.TemporaryDirectory(dir="/tmp") as folder,  # a socket's path must be short
            ThreadingUnixStreamServer(f"{folder}/socket", lambda link, *_: self.sync(link)) as server,
        ):
            self.wrapper = ["env", f"LD_PRELOAD={BUILD.resolve()}/power_cuts.so", f"POWER_CUTS={folder}/socket"]
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            try:
                yield self
                self.cut()
                self.last_image = self.durable()
            finally:
                server.shutdown()
        for descriptor in self.inodes.values():
            os.close(descriptor)

    def hold(self, path, flags=os.O_NOFOLLOW):
        descriptor = os.open(path, os.O_PATH | flags)
        status = os.fstat(descriptor)
        inode = status.st_dev, status.st_ino, stat.S_IFMT(status.st_mode)
        if self.inodes.setdefault(inode, descriptor) != descriptor:
            os.close(descriptor)
        return inode

    def read(self, inode):
        path = path_of(self.inodes[inode])
        if not stat.S_ISDIR(inode[2]):
            return path.read_bytes() if stat.S_ISREG(inode[2]) else b""
        entries = {}
        for entry in path.iterdir():
            with suppress(FileNotFoundError):  # another thread has just renamed it
                entries[entry.name] = self.hold(entry)
        return entries

    def read_all(self, inode):
        contents = {inode: self.read(inode)}
        for entry in contents[inode].values() if stat.S_ISDIR(inode[2]) else []:
            contents |= self.read_all(entry)
        return contents

    def sync(self, link):
        scope, (descriptor,), *_ = socket.recv_fds(link, 1, 1)
        is_log = path_of(descriptor).readlink().name.endswith("-wal")
        with self.lock:
            inode = self.hold(path_of(descriptor), flags=0)
            os.close(descriptor)
            contents = self.read_all(self.top) if scope == b"s" else {inode: self.read(inode)}
            number = next(self.counter)
        time.sleep(LOG_SYNC_SECONDS * is_log)
        self.cut()
        with self.lock:
            for inode, content in contents.items():
                if self.numbers.get(inode, 0) < number:  # a later sync may have ended first
                    self.numbers[inode], self.synced[inode] = number, content

    def walk(self, folder, entries_of, prefix=""):
        for name, inode in sorted(entries_of(folder).items()):
            if stat.S_ISDIR(inode[2]):
                yield prefix + name, None
                yield from self.walk(inode, entries_of, f"{prefix}{name}/")
            elif stat.S_ISLNK(inode[2]):
                yield prefix + name, os.readlink("", dir_fd=self.inodes[inode])
            elif stat.S_ISREG(inode[2]):
                yield prefix + name, self.synced.get(inode, b"")

    def durable(self):
        return dict(self.walk(self.top, lambda folder: self.synced.get(folder, {})))

    def cut(self):
        with self.lock:
            promises = self.promises.copy()
            for image in (list(self.durable().items()), list(self.walk(self.top, self.read))):
                likeness = tuple(item for item in image if not IGNORED.search(item[0]))
                self.images[likeness] = image, self.images.get(likeness, (None, {}))[1] | promises

    def after_each_cut(self):
        """Makes `root` each image in turn, and gives the promises that had been made by then."""
        for number, (image, promises) in enumerate(self.images.values()):
            shutil.rmtree(self.root)
            self.root.mkdir()
            for name, content in image:
                if content is None:
                    (self.root / name).mkdir(0o700)
                elif isinstance(content, str):
                    (self.root / name).symlink_to(content)
                else:
                    (self.root / name).write_bytes(content)
            print(f"image {number}:", {name: len(content) for name, content in image if isinstance(content, bytes)})
            yield promises
