"""Generated commands give the same bytes, files and verdict under `sortie run` as under bash."""

import os
import random
import re
import resource
import shlex
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

CASES = int(os.environ.get("TESTS_LIKE_BASH_CASES", "40"))
FIRST_SEED = int(os.environ.get("TESTS_LIKE_BASH_SEED", "1"))

# The sizes lie around those at which output changes its way: a report, a pipe, a frame and a page.
SIZES = [0, 1, 100, 16 << 10, (16 << 10) + 1, 64 << 10, 70_000, 600_000, 5_000_000]
WORDS = ["plain", "two words", "it's", '"', "$HOME", "`id`", "a;b", "*", "-n", "é ü", "\\", "a\tb"]
LIMITS = {
    resource.RLIMIT_NOFILE: [200, 1000],
    resource.RLIMIT_STACK: [4 << 20, 64 << 20],
    resource.RLIMIT_CORE: [0, 1 << 20],
}


def statement(draw):
    """One line of shell text, whose effect depends on nothing but its input and its settings."""
    size, name, word = draw.choice(SIZES), f"f{draw.randrange(3)}", shlex.quote(draw.choice(WORDS))
    return draw.choice(
        [
            f"head -c {size} data",
            f"head -c {size} data >&2",
            f"head -c {size} data > {name}",
            f"head -c {size} data | cksum",
            f"printf %s {word}",
            f"printf '%s\\n' {word} >> {name}",
            f"mkdir -p d/{name} && touch d/{name}/{name}",
            f"cat {name} | sort > sorted",  # which fails unless an earlier line made it
            "cat",
            "cksum",
            "read -r line || true; printf '[%s]' \"$line\"",
            "umask; ulimit -Sn; ulimit -Ss; ulimit -Sc",
            'printf "%s|" "$WORD" "${UNSET-unset}"',
            "false || echo allowed",
            f"if grep -q never {name} 2>/dev/null; then echo found; fi",
            draw.choice(
                ["true", f"exit {draw.randrange(256)}", f"(exit {draw.randrange(4)}) | cat"]
            ),
            draw.choice(["true", "cd missing 2>/dev/null", "no-such-program 2>/dev/null"]),
        ]
    )


@dataclass
class Case:
    text: str
    way: str  # in which the text is handed over
    stdin: bytes
    stdin_is_file: bool
    stdout_is_file: bool
    umask: int
    limits: dict
    word: str
    data: bytes

    @classmethod
    def draw(cls, seed):
        draw = random.Random(seed)
        return cls(
            text="\n".join(statement(draw) for _ in range(draw.randint(1, 6))),
            way=draw.choice(["shell", "shell", "argv"]),
            stdin=draw.randbytes(draw.choice(SIZES)).replace(b"\0", b"\n"),
            stdin_is_file=draw.random() < 0.5,
            stdout_is_file=draw.random() < 0.5,
            umask=draw.choice([0o022, 0o077, 0o027, 0o002]),
            limits={kind: draw.choice(LIMITS[kind]) for kind in LIMITS if draw.random() < 0.4},
            word=draw.choice(WORDS),
            data=draw.randbytes(max(SIZES)),
        )

    def under_bash(self):
        strict = ["-e", "-o", "pipefail"] if self.way == "shell" else []
        return ["bash", *strict, "-c", self.text]

    def under_sortie(self, *flags):
        command = (
            ["--shell", "--", self.text] if self.way == "shell" else ["--", *self.under_bash()]
        )
        return ["sortie", "run", *map(str, flags), *command]

    def apply_settings(self):
        os.umask(self.umask)
        for kind, soft in self.limits.items():
            hard = resource.getrlimit(kind)[1]
            resource.setrlimit(kind, (soft if hard < 0 else min(soft, hard), hard))

    def outcome(self, command, folder):
        work = folder / "work"
        work.mkdir(parents=True)
        (work / "data").write_bytes(self.data)
        (folder / "stdin").write_bytes(self.stdin)
        with open(folder / "stdin", "rb") as stdin, open(folder / "stdout", "wb") as stdout:
            done = subprocess.run(
                command,
                cwd=work,
                env={**os.environ, "WORD": self.word},
                preexec_fn=self.apply_settings,
                stdout=stdout if self.stdout_is_file else subprocess.PIPE,
                stderr=subprocess.PIPE,
                check=False,
                timeout=120,
                **({"stdin": stdin} if self.stdin_is_file else {"input": self.stdin}),
            )
        (work / "data").unlink()
        printed = (folder / "stdout").read_bytes() if self.stdout_is_file else done.stdout
        return done.returncode, printed, files_in(work), done.stderr


def files_in(folder):
    return {
        str(path.relative_to(folder)): (
            stat.filemode(path.stat().st_mode),
            path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize("where", ["local", "standing"])
def test_generated_commands_end_as_they_do_under_bash(cluster, tmp_path, where):
    flags = []
    if where == "standing":
        cluster("up", "--local-cpus", 1)
        flags = ["--dir", cluster.dir]
    codes = set()
    for seed in range(FIRST_SEED, FIRST_SEED + CASES):
        case, folder = Case.draw(seed), Path(tmp_path, str(seed))
        code, stdout, files, stderr = case.outcome(case.under_bash(), folder / "bash")
        *ours, our_stderr = case.outcome(case.under_sortie(*flags), folder / "sortie")
        our_stderr = re.sub(rb"\Asortie: using the cluster .*\n", b"", our_stderr)
        about = f"TESTS_LIKE_BASH_SEED={seed}, as {case.way}:\n{case.text}\n{our_stderr[-500:]}"
        # Each is compared beforehand, as pytest would take minutes to show how megabytes differ.
        same = [mine == theirs for mine, theirs in zip(ours, (code, stdout, files))]
        own_words = our_stderr[len(stderr) :].strip()
        same.append(
            our_stderr.startswith(stderr) and own_words[:7] == (b"sortie:" if code else b"")
        )
        assert same == [True] * 4, about
        codes.add(code)
    assert CASES < 20 or (0 in codes and len(codes) > 2)
