"""Which commit of the user's project a run began from, and what was not yet committed."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from trainers.runs.run_json import Git

MAX_DIFF_BYTES = 20 * 2**20
_MAX_UNTRACKED = 200
_TIMEOUT_SECONDS = 20
# Whatever the user's git config says, give a plain patch that `git apply` takes.
_DIFF = (
    *("diff", "HEAD", "--no-color", "--no-ext-diff", "--no-textconv"),
    *("--src-prefix=a/", "--dst-prefix=b/"),
)


def describe_project(candidates: Sequence[Path], results: Path) -> tuple[Git, bytes]:
    """Describe the repository around the first candidate folder in one, and give its diff.

    Files under `results` are no change to the project. Remotes are never read, as their URLs
    can hold passwords.
    """
    try:
        for folder in candidates:
            if root := _line(folder, "rev-parse", "--show-toplevel"):
                return _describe(Path(root), results.resolve())
    except OSError as error:
        return Git(note=f"git could not be run ({error.strerror})"), b""
    except subprocess.TimeoutExpired:
        return Git(note=f"git did not answer in {_TIMEOUT_SECONDS} seconds"), b""
    return Git(note="not in a git repository"), b""


def _describe(root: Path, results: Path) -> tuple[Git, bytes]:
    git = Git(folder=str(root), commit=_line(root, "rev-parse", "--verify", "--quiet", "HEAD"))
    if git.commit is None:
        git.note = "the repository has no commit yet"
        return git, b""
    scope = ["--", "."]
    if root.resolve() in results.parents:
        scope.append(f":(exclude,literal){results.relative_to(root.resolve()).as_posix()}")
    git.branch = _line(root, "branch", "--show-current")
    others = ("ls-files", "-z", "--others", "--exclude-standard", "--directory")
    untracked = os.fsdecode(_git(root, *others, "--no-empty-directory", *scope) or b"")
    git.untracked = untracked.split("\0")[:-1][:_MAX_UNTRACKED]
    diff = _git(root, *_DIFF, *scope)
    if diff is None:
        git.note = "git diff failed"
        return git, b""
    git.dirty = bool(diff)
    if len(diff) > MAX_DIFF_BYTES:
        git.note = f"the diff is over {MAX_DIFF_BYTES // 2**20} MB, so it was not kept"
        return git, b""
    return git, diff


def _line(folder: Path, *arguments: str) -> str | None:
    return os.fsdecode(_git(folder, *arguments) or b"").rstrip("\r\n") or None


def _git(folder: Path, *arguments: str) -> bytes | None:
    done = subprocess.run(
        ["git", "--no-optional-locks", "-C", str(folder), *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_TIMEOUT_SECONDS,
        check=False,
    )
    return done.stdout if done.returncode == 0 else None
