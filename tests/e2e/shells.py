"""Talks to plumber shell through pipes, or on a terminal.

    run = shells.script(target.source, f"name {address:#x} head", "why head --json")
    (why,) = shells.answers(target.source, f"why {address:#x}")
"""

import fcntl
import json
import os
import select
import subprocess
import tempfile
import termios

import harness

PROMPT = "(plumber) "


def script(source, *lines, status=None, **options):
    """Runs the lines, or else one bytes object as it is, and returns the harness.Run."""
    raw = len(lines) == 1 and isinstance(lines[0], bytes)
    with tempfile.TemporaryFile() as file:
        file.write(lines[0] if raw else "".join(f"{line}\n" for line in lines).encode())
        file.seek(0)
        return harness.plumber("shell", *source, stdin=file, status=status, **options)


def objects(text):
    """The JSON objects that follow each other in `text`."""
    found, decoder = [], json.JSONDecoder()
    while text := text.lstrip():
        value, end = decoder.raw_decode(text)
        found.append(value)
        text = text[end:]
    return found


def answers(source, *lines, **options):
    """One JSON object for each line."""
    return objects(script([*source, "--json"], *lines, **options).stdout)


class Session:
    """A shell that is asked one line at a time, so that the target can change in between."""

    def __init__(self, test, source, **options):
        self.process = harness.spawn_plumber("shell", *source, stdin=subprocess.PIPE, **options)
        test.addCleanup(lambda: self.process.returncode is None and self.finish())
        self.text("")

    def text(self, line):
        """The answer to a line. That to a second line, `--version`, shows where it ends."""
        self.process.stdin.write(f"{line}\n--version\n".encode())
        self.process.stdin.flush()
        answer = b""
        for each in self.process.stdout:
            if each.startswith(b"plumber ") and each[8:9].isdigit():
                return answer.decode()
            answer += each
        raise AssertionError(f"the shell has ended: {self.finish()}")

    def json(self, line):
        return json.loads(self.text(f"{line} --json"))

    def finish(self):
        """Ends the input, and returns the harness.Run."""
        return harness.finish(self.process)


def take_terminal():
    os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Terminal:
    """A shell at its prompt on a pseudo-terminal, with a `home` of its own."""

    def __init__(self, test, source, home=None, env=None, preexec_fn=take_terminal, **options):
        self.home = home or test.scratch()
        self.master, self.slave = os.openpty()
        self.modes_at_start = self.modes()
        self.unread = b""
        env = {"HOME": str(self.home), "XDG_STATE_HOME": "", "EDITRC": "/nonexistent",
               "TERM": "xterm", "NO_COLOR": "1", **(env or {})}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = harness.spawn_plumber("shell", *source, env=env, preexec_fn=preexec_fn,
                                             **{**streams, **options})
        test.addCleanup(self.close)
        self.greeting = self.read_until(PROMPT)

    def close(self):
        with self.process:
            self.process.kill()
        os.close(self.master)
        os.close(self.slave)

    def modes(self):
        return termios.tcgetattr(self.master)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def read_until(self, text):
        """What the screen gets before `text`."""
        while text.encode() not in self.unread:
            ended = self.process.poll() is not None
            if select.select([self.master], [], [], 0.1)[0]:
                self.unread += os.read(self.master, 4096)
            elif ended:
                raise AssertionError(f"the shell ended without {text!r}: {self.unread!r}")
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode().replace("\r", "")

    def ask(self, keys):
        """Types the keys and Enter, and returns what comes below that line, up to the prompt."""
        self.type(f"{keys}\r")
        self.read_until("\n")
        return self.read_until(PROMPT)

    def leave(self, keys="\x04"):
        self.type(keys)
        return self.process.wait()
