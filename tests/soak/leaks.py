"""Whether the memory, descriptors and disk of a cluster stay level."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median_low

from harness import children, command_line, wait_until

MIN_READINGS = 6
# Allocators, caches and SQLite's log settle within these; links between workers close in the background.
SLACK = {"kB of memory": (1.1, 1024), "descriptors": (1, 4), "kB on the disk": (1.1, 1024)}


class Readings:
    def __init__(self):
        self.series = defaultdict(list)

    def take(self, cluster):
        """Of each process and folder, once all models are unloaded: their caches vary by more than a leak would."""
        wait_until(lambda: not any(worker.get("models") for worker in cluster.coordinator.workers()), every=0.5)
        hosts = {"coordinator": cluster.coordinator} | {node.name: node for node in cluster.nodes}
        for name, host in hosts.items():
            self.series[name, "", "kB on the disk"].append(kilobytes_in(host.state))
            for pid in host.process.pid, *children(host.process.pid):
                with suppress(OSError, TypeError, IndexError):  # it has just ended
                    who = name if pid == host.process.pid else f"{name}'s {command_line(pid)[1]}"
                    memory = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
                    self.series[who, pid, "kB of memory"].append(int(memory))
                    self.series[who, pid, "descriptors"].append(len(os.listdir(f"/proc/{pid}/fd")))

    def find_leaks(self):
        """Compares the first half of each long series with the second, prints both, and describes those that grow."""
        series = {key: values for key, values in self.series.items() if len(values) >= MIN_READINGS}
        if not series:
            print(f"Leaks were not looked for: that takes {MIN_READINGS} rounds after the first phase.")
        leaks = []
        for (who, _, unit), values in sorted(series.items(), key=str):
            # A leak stays, whereas a lone high reading is gone by the next.
            early, late = median_low(values[: len(values) // 2]), median_low(values[len(values) // 2 :])
            print(f"{who:15} over {len(values):2} rounds: {early:6} and then {late:6} {unit}")
            factor, margin = SLACK[unit]
            if late > early * factor + margin:
                leaks.append(f"{who} grows: {values} {unit}")
        return leaks


def kilobytes_in(folder):
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a removed job's files go in the background
            size += path.stat().st_size if path.is_file() else 0
    return size // 1024
