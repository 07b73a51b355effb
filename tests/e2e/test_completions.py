"""Each shell, with its completion loaded as when installed, offers what plumber accepts."""

import os
import pty
import re
import shutil
import subprocess

import harness

COMPLETIONS = harness.ROOT / "packaging" / "completions"

# A new placeholder must be put in one of these, and if need be taught to each shell.
FILES = {"FILE", "CORE", "EXE"}
OTHERS = {"DIR", "PID", "SIZE", "DURATION", "RATE", "N", "NAME", "PATH", "UNIT", "WHEN", "HOW",
          "LIST", "PERCENT", "PREFIX"}


def commands():
    return set(re.findall(r"^  (\w[\w-]*) ", harness.plumber("--help").stdout, re.MULTILINE))


def options_of(command):
    """The placeholder of each long option, or ''."""
    text = harness.plumber(command, "--help", status=0).stdout
    return dict(re.findall(r"^ +(?:-., )?(--\S+) (\S*)", text, re.MULTILINE))


class Completing:
    """Tests for each shell. offers() gives the candidates for the last word of `plumber LINE`."""

    def setUp(self):
        if not shutil.which(self.shell):
            self.skipTest(f"{self.shell} is not installed")
        self.home, self.directory = self.scratch(), self.scratch()
        (self.directory / "cores").mkdir()
        (self.directory / "core.1").touch()
        self.environment = {"PATH": f"{harness.BUILD}:{os.environ['PATH']}", "HOME": self.home,
                            "TERM": "dumb", "LC_ALL": "C.UTF-8"}
        # Completing a pid lists every process, so the shell is given none but its own to see.
        self.alone = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--pid",
                      "--mount-proc", "--kill-child"]
        if subprocess.run([*self.alone, "true"], capture_output=True).returncode:
            self.skipTest("cannot make a PID namespace")

    def offered(self, line):
        return {word.rstrip("/=,") for word in self.offers(line)}

    def test_commands(self):
        self.assertEqual(self.offered(""), commands())
        self.assertEqual(self.offered("--json sn"), {"snapshot"})

    def test_options_of_each_command(self):
        self.assertEqual(self.offered("--"), set(options_of("leaks")))
        for command in commands():
            with self.subTest(command):
                options = options_of(command)
                self.assertEqual(self.offered(f"-v {command} --"), set(options))
                self.assertLessEqual(set(options.values()), FILES | OTHERS | {""})

    def test_words_are_those_that_plumber_names_in_its_refusal(self):
        for option in ("--color", "--capture", "--roots"):
            refusal = harness.plumber(option, "?", status=2).stderr
            named = re.search(r"needs (?:some of )?(.*), not", refusal)[1]
            self.assertEqual(self.offered(f"{option} "), set(re.split(", ?| or ", named)))
        self.assertEqual(self.offered("--color=al"), {"--color=always"})
        self.assertEqual(self.offered("--roots static,ke"), {"static,kernel"})

    def test_files(self):
        for line in ("-c co", "check --core co", "sample --history co", "history co",
                     "diff core.1 co", "report co"):
            self.assertEqual(self.offered(line), {"cores", "core.1"}, line)
        self.assertEqual(self.offered("--core=core."), {"--core=core.1"})
        self.assertEqual(self.offered("--sysroot co"), {"cores"})

    def test_pids(self):
        self.assertIn("1", self.offered("memory -p "))
        self.assertEqual(self.offered("memory --pid co"), set())

    def test_nothing_where_nothing_is_known(self):
        for line in ("--max-pause ", "why ", "history --since "):
            self.assertEqual(self.offered(line), set(), line)


class AtATerminal(Completing):
    """The shell's start-up file binds ^O to insert all candidates, and sets the prompt."""

    PROMPT = b"ready>"

    def start_shell(self, *command):
        self.terminal, far_end = pty.openpty()
        self.addCleanup(os.close, self.terminal)
        shell = subprocess.Popen([*self.alone, "setsid", "--ctty", *command], cwd=self.directory,
                                 env=self.environment, stdin=far_end, stdout=far_end,
                                 stderr=far_end)
        os.close(far_end)
        self.addCleanup(shell.wait)
        self.addCleanup(shell.kill)
        self.read_until(re.escape(self.PROMPT))

    def read_until(self, pattern):
        screen = b""
        while not (match := re.search(pattern, screen, re.DOTALL)):
            screen += os.read(self.terminal, 4096)
        return match

    def offers(self, line):
        os.write(self.terminal, f"plumber {line}\x0f\x01show \n".encode())
        words = self.read_until(rb"<<<(.*)>>>.*" + self.PROMPT)[1].decode().split()
        typed = f"plumber {line}".split(" ")
        return [word for word in words[len(typed) - 1:] if word != typed[-1]]


@harness.libc_independent
class Bash(AtATerminal, harness.TestCase):
    shell = "bash"

    def setUp(self):
        super().setUp()
        library = "/usr/share/bash-completion/bash_completion"
        if not os.path.exists(library):
            self.skipTest("bash-completion is not installed")
        (self.home / "rc").write_text(f"""
            BASH_COMPLETION_USER_DIR={COMPLETIONS.parent}
            . {library}
            bind 'set keymap emacs' '"\\C-o": insert-completions'
            show() {{ echo "<<<$*>>>"; }}
            PS1='{self.PROMPT.decode()}'
        """)
        self.start_shell("bash", "--rcfile", self.home / "rc", "-i")


@harness.libc_independent
class Zsh(AtATerminal, harness.TestCase):
    shell = "zsh"

    def setUp(self):
        super().setUp()
        (self.home / ".zshrc").write_text(f"""
            fpath=({COMPLETIONS} $fpath)
            autoload compinit && compinit -u -D
            insert_all() {{ _main_complete; compstate[insert]=all; compstate[list]= }}
            zle -C insert-all complete-word insert_all
            bindkey -e && bindkey '^O' insert-all
            show() {{ echo "<<<$*>>>" }}
            PS1='{self.PROMPT.decode()}'
        """)
        self.start_shell("zsh", "--no-globalrcs", "-i")


@harness.libc_independent
class Fish(Completing, harness.TestCase):
    shell = "fish"

    def offers(self, line):
        script = "set fish_complete_path $argv[1]; complete --do-complete $argv[2]"
        # fish leaves out its own pid, so another process must be number 1.
        done = subprocess.run([*self.alone, "timeout", "60", "fish", "--no-config", "-c", script,
                               COMPLETIONS, f"plumber {line}"], cwd=self.directory,
                              env=self.environment, capture_output=True, text=True)
        self.assertEqual(done.stderr, "")
        return [candidate.partition("\t")[0] for candidate in done.stdout.splitlines()]
