"""Talks to plumber shell through pipes.

    run = shells.script(target.source, f"name {address:#x} head", "why head --json")
    (why,) = shells.answers(target.source, f"why {address:#x}")
"""

import json
import subprocess
import tempfile

import harness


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
