"""Which commit of the user's project a run began from, and what was not yet committed."""

import contextlib
import itertools
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from trainers.errors import SettingsError
from trainers.runs.record.run_json import Git

MAX_DIFF_BYTES = 20 * 2**20
MAX_SOURCE_BYTES, MAX_SOURCES_BYTES = 2**18, 2**22  # of each untracked file that is kept, and all
_MAX_UNTRACKED = 200
_TIMEOUT_SECONDS = 20
# Whatever the user's git config says, this writes a plain patch that `git apply` takes.
_DIFF = (
    *("diff", "HEAD", "--no-color", "--no-ext-diff", "--no-textconv"),
    *("--src-prefix=a/", "--dst-prefix=b/", "--unified=3", "--submodule=short", "--full-index"),
)
_SOURCE_FILE = re.compile(
    r"^(?!.*/(run_\w+|site-packages|node_modules)/)"  # other runs, and installed packages
    r".*\.(py|cs|asmdef|shader|sh|bat|ps1|ya?ml|json|toml|ini|cfg)$",
    re.IGNORECASE,
)
_SECRET_FILE = re.compile(
    r"\.(env|envrc|pem|key|p8|p12|pfx|ppk|keystore|jks|ulf|tfvars|netrc|npmrc|pypirc)$"
    r"|/\.env[.-][^/]*$|/id_(rsa|dsa|ecdsa|ed25519)[^/]*$|/\.?(secrets|credentials)[/.]"
    r"|/(_netrc|\.upmconfig\.toml|google-services\.json|googleservice-info\.plist)$"
    r"|(secret|credential|password|token|api[-_]?key|service[-_]?account)s?([-_.][^/]*)?"
    r"\.(json|ya?ml|toml|ini|cfg|conf|config|txt|xml|properties)$"
    r"|[/._-](secret|credential|password|token)s?$",
    re.IGNORECASE,
)
_BINARY = re.compile(rb"\nBinary files .*(?<! /dev/null) differ\n\Z")  # a deletion needs no data
_BATCH = 50  # files to a command, whose length Windows limits


def describe_project(candidates: Sequence[Path], results: Path) -> tuple[Git, bytes]:
    """Describe the repository around the first candidate folder in one, and return its diff.

    Files under `results` are no change to the project. Remotes are never read, as their URLs
    can hold passwords. The diff names but leaves out the files whose names say that they are
    secrets, and the largest if it would be too long.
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


def require_clean(git: Git) -> None:
    """Raise `SettingsError` unless the commit alone describes the project."""
    if git.dirty is None:
        problem = f"it cannot be checked: {git.note}"
    elif git.dirty:
        problem = f"tracked files in {git.folder} have changed. Commit them"
    elif git.untracked:
        listed = ", ".join(git.untracked[:5]) + ", ..." * (len(git.untracked) > 5)
        problem = f"{git.folder} has untracked files: {listed}. Commit or ignore them"
    else:
        return
    error = SettingsError(f"--require-clean needs a committed project, but {problem}.")
    raise error.suggest("To train anyway", "--set=checkpoint_settings.require_clean=false")


def untracked_sources(git: Git, results: Path) -> dict[str, bytes]:
    """Read the small source and config files that git neither tracks nor ignores, secrets aside."""
    found: dict[str, bytes] = {}
    if not (git.folder and git.untracked):
        return found
    root, room = Path(git.folder), MAX_SOURCES_BYTES
    try:
        listed = _untracked(root, *_scope(root, results.resolve()))
    except (OSError, subprocess.TimeoutExpired):
        return found
    wanted = [x for x in listed if _SOURCE_FILE.search(f"/{x}") and not _is_secret(x)]
    for name in sorted(wanted, key=lambda name: name.count("/"))[:_MAX_UNTRACKED]:
        path = root / name
        with contextlib.suppress(OSError):  # it is locked, or has just been deleted
            if not path.is_symlink() and path.stat().st_size <= min(MAX_SOURCE_BYTES, room):
                found[name] = path.read_bytes()
                room -= len(found[name])
    return found


def _untracked(root: Path, *options: str) -> list[str]:
    listed = _git(root, "ls-files", "-z", "--others", "--exclude-standard", *options)
    return os.fsdecode(listed or b"").split("\0")[:-1]


def _is_secret(name: str) -> bool:
    return _SECRET_FILE.search(f"/{name}") is not None


def _scope(root: Path, results: Path) -> list[str]:
    if root.resolve() not in results.parents:
        return ["--", "."]
    return ["--", ".", f":(exclude,literal){results.relative_to(root.resolve()).as_posix()}"]


def _describe(root: Path, results: Path) -> tuple[Git, bytes]:
    git = Git(folder=str(root), commit=_line(root, "rev-parse", "--verify", "--quiet", "HEAD"))
    if git.commit is None:
        git.note = "the repository has no commit yet"
        return git, b""
    scope = _scope(root, results)
    git.branch = _line(root, "branch", "--show-current")
    git.untracked = _untracked(root, "--directory", "--no-empty-directory", *scope)[:_MAX_UNTRACKED]
    diff = _git(root, *_DIFF, *scope)
    if diff is None:
        git.note = "git diff failed"
        return git, b""
    git.dirty = bool(diff)
    patches = _split(diff)
    public = [patch for patch in patches if not any(map(_is_secret, _paths(patch)))]
    text = _smallest_that_fit(
        {patch: len(patch) for patch in public if not _BINARY.search(patch)}, MAX_DIFF_BYTES
    )
    binary = _with_data(root, [patch for patch in public if _BINARY.search(patch)])
    room = MAX_DIFF_BYTES - sum(map(len, text))
    kept = [*text, *_smallest_that_fit({patch: len(patch) for patch in binary}, room)]
    git.left_out = sorted({_paths(x)[1] for x in patches} - {_paths(x)[1] for x in kept})
    if git.left_out:
        git.note = "the diff leaves out changed files that are secrets by name or too large"
    # `git apply` skips any text before the first patch.
    names = os.fsencode("".join(f"# Changed, but left out: {name!r}\n" for name in git.left_out))
    return git, names + b"".join(kept)


def _split(diff: bytes) -> list[bytes]:
    return re.split(rb"(?m)^(?=diff --git )", diff)[1:]


def _smallest_that_fit(sizes: Mapping[bytes, int], room: int) -> list[bytes]:
    """Choose as many patches as there is room for, and keep their order."""
    rising = sorted(sizes, key=sizes.__getitem__)
    totals = dict(zip(rising, itertools.accumulate(map(sizes.__getitem__, rising)), strict=True))
    return [patch for patch in sizes if totals[patch] <= room]


def _with_data(root: Path, patches: Sequence[bytes]) -> list[bytes]:
    """Make binary files' patches again with their data, but spend no time on what cannot fit."""
    files = {patch: root / _paths(patch)[1] for patch in patches}
    sizes = {patch: file.stat().st_size for patch, file in files.items() if file.is_file()}
    chosen, diff = _smallest_that_fit(sizes, MAX_DIFF_BYTES), b""
    for start in range(0, len(chosen), _BATCH):
        paths = {f":(literal){path}" for x in chosen[start : start + _BATCH] for path in _paths(x)}
        diff += _git(root, *_DIFF, "--binary", "--", *paths) or b""
    return _split(diff)


def _paths(patch: bytes) -> tuple[str, str]:
    """Return a patched file's old and new paths."""
    header = os.fsdecode(patch[: patch.index(b"\n")]).replace('"', "")
    old, _, new = header.removeprefix("diff --git a/").rpartition(" b/")
    return old, new


def _line(folder: Path, *arguments: str) -> str | None:
    return os.fsdecode(_git(folder, *arguments) or b"").rstrip("\r\n") or None


def _git(folder: Path, *arguments: str) -> bytes | None:
    done = subprocess.run(
        ["git", "--no-optional-locks", "-c", "core.quotePath=false", "-C", str(folder), *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_TIMEOUT_SECONDS,
        check=False,
    )
    return done.stdout if done.returncode == 0 else None
