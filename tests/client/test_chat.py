"""`latent chat`, through a terminal and through a pipe."""

import fcntl
import json
import os
import pty
import select
import shutil
import signal
import struct
import subprocess
import termios
from pathlib import Path

import pytest

from harness import SMALL, TIMEOUT, children, edit_json, random_picture, record_of, wait_until
from harness.checkpoints import text_model

pytestmark = pytest.mark.shared_daemon

CHATS = Path("home/.local/share/latentd/chats")
BRIEF = ["--max-tokens", 3, "--temperature", 0]
PROMPT = "\x1b[?2004h>>> "
UP, LEFT, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x03", "\x04"


class Terminal:
    """A command whose controlling terminal the test types on."""

    def __init__(self, command):
        self.keyboard, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        command = ["setsid", "--ctty", "env", "--default-signal", *command]
        self.process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
        self.line, self.unread = theirs, b""

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.line)

    def until(self, text=PROMPT):
        """What is shown before the text."""
        while text.encode() not in self.unread:
            assert select.select([self.keyboard], [], [], TIMEOUT)[0], self.unread
            self.unread += os.read(self.keyboard, 4096)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def press(self, keys):
        os.write(self.keyboard, keys.encode())

    def enter(self, keys):
        self.press(keys + "\r")
        return self.until()

    def leave(self):
        self.press(CTRL_D)
        assert self.process.wait(TIMEOUT) == 0


@pytest.fixture
def start_chat(sanitized, running):
    def start(*arguments, command="chat", using=sanitized):
        terminal = Terminal(using.command(command, *arguments))
        running.callback(terminal.close)
        terminal.greeting = terminal.until()
        return terminal

    return start


def saved_file():
    return max(CHATS.glob("*/conversation.json"), key=lambda path: path.stat().st_mtime_ns)


def saved():
    return json.loads(saved_file().read_text())


def said(role="user"):
    return [turn["content"] for turn in saved()["messages"] if turn["role"] == role]


def test_each_answer_rests_on_the_whole_conversation_which_continues_with_its_settings(sanitized, tiny):
    first = sanitized.run("chat", tiny, *BRIEF, stdin=b"\xef\xbb\xbfone\r\n\r\n").stdout.decode()
    second = sanitized.run("chat", "--continue", stdin=b'"""\ntwo\n\n/three\n"""').stdout.decode()
    assert (said(), [text + "\n" for text in said("assistant")]) == (["one", "two\n\n/three"], [first, second])
    asked = sanitized.run("ask", "-m", tiny, *BRIEF, "--messages", json.dumps(saved()["messages"][:3]))
    assert asked.stdout.decode() + "\n" == second
    assert set(saved()) == {"task", "model", "messages", "max_tokens", "temperature"}
    sanitized.run("ask", "four", "--job", saved_file())


def test_lines_are_edited_pasted_and_recalled_in_a_later_chat(start_chat, tiny):
    chat = start_chat(tiny, *BRIEF)
    chat.enter("caé" + LEFT + "f")
    chat.press("dropped")
    chat.until("dropped")
    chat.press(CTRL_C)
    chat.until()
    chat.enter("\x1b[200~/* a\r\tb */\x1b[201~!")
    assert "did you mean /retry?" in chat.enter("/retyr")
    chat.leave()
    assert said() == ["café", "/* a\n\tb */!"]
    assert {path.stat().st_mode & 0o077 for path in [CHATS, *CHATS.rglob("*")]} == {0}

    with (CHATS / "history.jsonl").open("a") as history:
        history.write('"cut sh')
    chat = start_chat("--continue")
    assert ">>> café" in chat.greeting
    assert "passing over 1 damaged line" in chat.greeting
    chat.enter(UP * 3)
    assert said()[-1] == "café"
    assert (CHATS / "history.jsonl").read_text().endswith('"cut sh\n"café"\n')
    chat.process.terminate()
    assert chat.process.wait(TIMEOUT) == 130
    assert termios.tcgetattr(chat.line)[3] & termios.ECHO


def make_it_say(programs, model, text):
    """Gives the model's first token in answer to "x" that spelling."""
    (chosen,) = programs.trace("ask", "x", "-m", model, "--max-tokens", 1)["text_ids"].tolist()
    edit_json(model / "tokenizer.json", lambda file: file["added_tokens"].append({"id": chosen, "content": text}))


@pytest.mark.own_daemon
def test_ctrl_c_stops_an_answer_and_keeps_the_conversation_and_its_daemon(start_chat, programs, model_copy):
    make_it_say(programs, model_copy, "\x1b[2Jbegun")
    chat = start_chat(model_copy, "--temperature", 0, "--max-tokens", 30000, using=programs)
    daemons = children(chat.process.pid)
    for _ in range(2):
        chat.press("/retry\r" if list(CHATS.glob("*/*.json")) else "x\r")
        assert "\x1b[2J" not in chat.until("\\x1b[2Jbegun")
        chat.press(CTRL_C)
        assert "^C" in chat.until()
        assert said() == ["x"]
        assert said("assistant")[0].startswith("\x1b[2Jbegun")
    assert children(chat.process.pid) == daemons
    assert "open in another `latent chat`" in programs.refusal("chat", "--continue")
    chat.leave()
    assert list(Path("home/.local/state/latentd/private").iterdir()) == []
    assert "\\x1b[2Jbegun" in start_chat("--continue", using=programs).greeting


def test_pictures_are_attached_drawn_and_taken_back(start_chat, tiny):
    random_picture(16, 16).save("my photo.png")
    Path("notes.png").write_text("words")
    chat = start_chat(tiny, *BRIEF, "--image-size", 32)
    assert "notes.png: the file is not" in chat.enter("/image notes.png")
    assert chat.enter("/image my\t").count("▀") == 16 * 8
    chat.enter("What is this?")
    shown = chat.enter(f"/imagine a fox's den - at night {' '.join(SMALL)} --seed 4")
    assert shown.rpartition("\x1b[J")[2].count("▀") == 48 * 16
    assert record_of("imagine-4.png")["job"]["prompt"] == "a fox's den - at night"
    chat.enter("And this?")
    assert said()[1] == [{"type": "image"}, {"type": "text", "text": "And this?"}]
    copies = [(saved_file().parent / name).read_bytes() for name in saved()["images"]]
    assert copies == [Path(name).read_bytes() for name in ("my photo.png", "imagine-4.png")]

    chat.enter("/undo")
    first = saved_file().parent
    chat.enter("/new")
    assert len(list(first.glob("picture-*"))) == 1
    chat.enter("/image 'my photo.png'")
    chat.enter("/undo")
    chat.enter("plain")
    assert (said(), saved()["max_tokens"]) == (["plain"], 3)
    chat.enter("/undo")
    chat.leave()
    assert [path for path in CHATS.iterdir() if path.is_dir()] == [first]


@pytest.mark.slow
def test_a_message_that_fails_leaves_no_trace(start_chat, sanitized, tiny):
    words = text_model(tiny, "words")
    edit_json(words / "config.json", lambda config: config.update(max_position_embeddings=128))
    chat = start_chat(words, *BRIEF, command="run")
    chat.enter("one")
    assert "/undo or /new makes room" in chat.enter("1" * 200)
    assert "reads no pictures" in chat.enter("/image a.png")
    assert "does not draw" in chat.enter("/imagine a fox")
    chat.enter("/etc/hosts?")
    assert said() == ["one", "/etc/hosts?"]
    chat.leave()
    failed = sanitized.run("chat", "--continue", stdin=b"/image a.png\nWhat is it?\n", status=2)
    assert (failed.stdout, len(said())) == (b"", 2)


def test_a_damaged_conversation_is_named_and_kept(sanitized, tiny):
    assert "no conversation to continue" in sanitized.refusal("chat", "--continue")
    random_picture(16, 16).save("in.png")
    sanitized.run("chat", tiny, *BRIEF, "--image-size", 32, "--image", "in.png", "--prompt", "What?")
    file = saved_file()
    shutil.move(file.parent / saved()["images"][0], "away.png")
    assert "is missing" in sanitized.refusal("chat", "--continue")
    cut = file.read_text()[:-9]
    file.write_text(cut)
    assert str(file) in sanitized.refusal("chat", "--continue")
    assert file.read_text() == cut


@pytest.mark.slow
@pytest.mark.own_daemon
def test_a_chat_outlasts_a_restart_of_the_daemon_and_leaves_it_no_job(start_chat, daemon, tiny):
    chat = start_chat(tiny, *BRIEF, "--state", daemon.state)
    chat.enter("one")
    daemon.restart(signal.SIGKILL)
    chat.enter("two")
    assert said() == ["one", "two"]
    wait_until(lambda: daemon.jobs() == [])


@pytest.mark.slow
def test_a_long_history_is_cut_to_its_end(start_chat, tiny):
    CHATS.mkdir(parents=True)
    (CHATS / "history.jsonl").write_text("".join(f'"{number}"\n' for number in range(2000)))
    start_chat(tiny, *BRIEF).enter(UP * 2)
    assert (CHATS / "history.jsonl").read_text().split() == [f'"{number}"' for number in [*range(1000, 2000), 1998]]


@pytest.mark.slow
@pytest.mark.own_daemon
def test_a_chat_goes_on_with_a_daemon_on_another_machine(start_coordinator, join, sanitized):
    coordinator = start_coordinator()
    join(coordinator, "node")
    chat = ["chat", "starter", *BRIEF, "--server", coordinator.invite("client")]
    assert sanitized.run(*chat, stdin=b"one\ntwo\n").stdout.count(b"\n") == 2
    assert said() == ["one", "two"]
