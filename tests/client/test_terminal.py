"""What the client shows on a terminal, and off one."""

import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios

import numpy as np
import pytest
from PIL import Image

from harness import ENDLESS, SMALL, TIMEOUT, edit_json


def on_terminal(command, columns=80, interrupt_after=None):
    """All that the command writes to a terminal, and its exit status."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    shown = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs) as process, open(ours, "rb", buffering=0) as screen:
        os.close(theirs)
        try:
            while piece := screen.read(4096):
                shown += piece
                if interrupt_after and re.search(interrupt_after, shown):
                    process.send_signal(signal.SIGINT)
                    interrupt_after = None
        except OSError:  # how a terminal says that everyone has closed it
            pass
        return shown.decode(), process.wait(TIMEOUT)


@pytest.mark.parametrize("columns", [80, 50])
def test_the_bar_shows_round_stage_and_time_left_within_the_width(columns, programs, tiny):
    command = programs.command("imagine", "x", "-m", tiny, "--steps", 1024, "-o", "out.png", "--no-preview")
    shown, status = on_terminal(command, columns, interrupt_after=rb" left")
    assert status == 130
    *lines, last = shown.removesuffix("\r\n").split("\r")
    assert last == "\x1b[Jlatent: interrupted"
    assert all(len(line.removesuffix("\x1b[K")) < columns for line in lines)
    bar = r"\[[=> ]+\] +\d+%  " if columns == 80 else ""
    assert re.fullmatch(bar + r"round \d+/1024  [a-z ]+  \d+ (s|min \d+ s|h \d+ min) left\x1b\[K", lines[-1])


def test_progress_is_plain_lines_off_a_terminal(programs, tiny):
    job = ["imagine", "x", "-m", tiny, *SMALL, "-o", "out.png"]
    lines = programs.run(*job).stderr.decode().splitlines()
    assert [line.split(",")[0] for line in lines[:3]] == ["round 1/3", "round 2/3", "round 3/3"]
    assert re.fullmatch(r"round 2/3, \d+ s left", lines[1])
    assert programs.run(*job, "--quiet").stderr == b""


def test_a_picture_is_saved_rather_than_poured_onto_a_terminal(programs, tiny):
    command = programs.command("imagine", "x", "-m", tiny, *SMALL, "--seed", 4, "-q")
    assert on_terminal(command) == ("imagine-4.png\r\n", 0)
    assert [name for folder, _, names in os.walk(".") for name in names if ".cache" not in folder] == ["imagine-4.png"]
    assert on_terminal([*command, "-o", "-"])[1] == 2


def test_the_finished_picture_stays_on_the_terminal(programs, tiny, monkeypatch):
    monkeypatch.setenv("COLORTERM", "truecolor")
    command = programs.command("imagine", "x", "-m", tiny, *SMALL, "-o", "out.png")
    left = on_terminal(command)[0].rpartition("\x1b[J")[2]
    cells = re.findall(r"\x1b\[38;2;(\d+);(\d+);(\d+)m\x1b\[48;2;(\d+);(\d+);(\d+)m▀", left)
    with Image.open("out.png") as picture:
        assert (np.array(cells, int).reshape(16, 48, 2, 3).swapaxes(1, 2).reshape(32, 48, 3) == np.array(picture)).all()
    assert "▀" not in on_terminal([*command, "--no-preview"])[0]


def test_control_characters_are_escaped_on_a_terminal_only(programs, model_copy):
    ask = ["ask", "x", "-m", model_copy, "--max-tokens", 1, "-q"]
    (chosen,) = programs.trace(*ask)["text_ids"].tolist()
    token = {"id": chosen, "content": "\x1b[2J\n\t\x07!"}
    edit_json(model_copy / "tokenizer.json", lambda tokenizer: tokenizer["added_tokens"].append(token))
    assert programs.run(*ask).stdout == b"\x1b[2J\n\t\x07!"
    assert on_terminal(programs.command(*ask))[0].startswith("\\x1b[2J\r\n\t\\x07!\r\n")


def test_previews_are_shown_and_made_only_for_someone_who_looks(programs, start_daemon, tiny, monkeypatch):
    daemon = start_daemon()
    job = daemon.submit("x", "-m", tiny, "--steps", 1024)
    daemon.until(job, lambda job: job.get("step", 0) > 8)
    assert "preview_of" not in daemon.client.ask("status", id=job, preview=True)

    monkeypatch.setenv("COLORTERM", "truecolor")
    shown, status = on_terminal(programs.command("watch", job, "--state", daemon.state), interrupt_after="▀".encode())
    assert status == 130
    assert re.search(r"(\x1b\[38;2;[\d;]+m\x1b\[48;2;[\d;]+m▀){32}\x1b\[0m", shown)
    assert re.search(rf"job {job}  .*round \d+/1024", shown)
    daemon("cancel", job)

    monkeypatch.delenv("COLORTERM")
    command = programs.command("imagine", "x", "-m", tiny, "--steps", 1024, "-o", "out.png")
    assert re.search(r"\x1b\[38;5;\d+m\x1b\[48;5;\d+m▀", on_terminal(command, interrupt_after="▀".encode())[0])


def test_listings_keep_a_prompt_s_control_characters_off_the_terminal(programs, start_daemon, tiny):
    daemon = start_daemon()
    daemon.until(daemon.submit("red \x1b]0;title\x07\nfox", "-m", tiny, *ENDLESS), lambda job: "step" in job)
    for command, interrupt_after in (("jobs", None), ("top", rb"round \d+/")):
        shown, _ = on_terminal(programs.command(command, "--state", daemon.state), 120, interrupt_after)
        assert "red \\x1b]0;title\\x07\\x0afox" in shown
        assert "\x07" not in shown
    assert re.search(r"head +busy +\d+ +1 +\d+%", shown)
    assert shown.endswith("\x1b[?1049llatent: interrupted\r\n")
