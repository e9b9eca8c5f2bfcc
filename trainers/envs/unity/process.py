"""Finding a Unity build, and running a copy that cannot outlive the trainer, even if both hang."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from trainers.errors import GameError
from trainers.settings.paths import typed_path

_SUFFIXES = (".app", ".exe", ".x86_64", ".x86")
_TAIL_BYTES = 4096
_TAIL_LINES = 12


def find_executable(build: str | Path, platform: str = sys.platform) -> Path:
    """Find the file to run for a build that is named with or without its suffix."""
    given = typed_path(build).absolute()
    stem = given.with_suffix("") if given.suffix in _SUFFIXES else given
    if platform == "darwin":
        folder = Path(f"{stem}.app", "Contents", "MacOS")
        candidates = [folder / stem.name, *sorted(folder.glob("*")), given]
    elif platform == "win32":
        others = (p for p in stem.glob("*.exe") if not p.name.startswith("UnityCrashHandler"))
        candidates = [Path(f"{stem}.exe"), *sorted(others), given]
    else:
        candidates = [Path(f"{stem}.x86_64"), Path(f"{stem}.x86"), stem, given]

    executable = next((path for path in candidates if os.path.isfile(path)), None)  # noqa: PTH113
    if executable is None:
        problem = "it is a folder" if os.path.isdir(given) else "no such file"  # noqa: PTH112
        raise GameError(f"There is no Unity build at {given}: {problem}. Name its executable.")
    if not os.access(executable, os.X_OK):
        raise GameError(f"{executable} is not executable. Allow it with chmod +x.")
    return executable


class PlayerProcess:
    """One running copy of a build."""

    def __init__(
        self, executable: Path, port: int, *, headless: bool, log: Path, arguments: Sequence[str]
    ) -> None:
        command = [str(executable), *(["-nographics", "-batchmode"] if headless else [])]
        command += ["--mlagents-port", str(port)]
        lowered = [argument.lower() for argument in arguments]
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `kill`)
        self._group = ProcessGroup()
        try:
            if "-logfile" in lowered:
                position = lowered.index("-logfile") + 1
                log = Path(*arguments[position : position + 1])
            else:
                command += ["-logFile", str(log)]
                log.parent.mkdir(parents=True, exist_ok=True)
                _keep_previous(log)
            self._process = self._group.start([*command, *arguments], self._output)
        except OSError as error:
            self._group.kill()
            self._output.close()
            raise GameError(f"Cannot start {executable}: {error}") from error
        self._log = log

    @property
    def exit_code(self) -> int | None:
        """The exit code, -N if signal N ended it, or None while it runs."""
        return self._process.poll()

    def log_tail(self) -> str:
        """Quote the end of the player's log and of its console output."""
        tails = {"its output": _tail(self._output)}
        if self._log.is_file():
            # On Windows a hung player may hold its log against readers.
            with contextlib.suppress(PermissionError), self._log.open("rb") as file:
                tails["its log"] = _tail(file)
        return "".join(f"\nThe end of {name}:\n{tail}" for name, tail in tails.items() if tail)

    def kill(self) -> None:
        """End the player and its children at once. Call this once, even if it has exited."""
        self._group.kill()
        if sys.platform != "win32":  # where killing a process that is ending is an error
            self._process.kill()  # in case it has left its process group
        self._process.wait()
        self._output.close()


def describe_exit(code: int) -> str:
    """Describe an exit code as `Popen` gives it."""
    if code >= 0xC0000000:  # a Windows crash, which is known by its hexadecimal code
        return f"exit code 0x{code:X}"
    return f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"


def _keep_previous(log: Path) -> None:
    """Move the last player's log aside, as far as that can be done without failing the start.

    Windows cannot rename a file that a viewer or a virus scanner has open, but can copy it.
    """
    previous = log.with_stem(f"{log.stem}-prev")
    with contextlib.suppress(FileNotFoundError, PermissionError):
        try:
            log.replace(previous)
        except PermissionError:
            shutil.copyfile(log, previous)
            log.write_bytes(b"")


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    lines = file.read(_TAIL_BYTES).decode(errors="replace").strip().splitlines()
    return "\n".join(f"  {line}" for line in lines[-_TAIL_LINES:])


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    import psutil

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE
    _BASIC_PROCESS_ID_LIST = 3
    _EXTENDED_LIMIT_INFORMATION = 9
    _KILL_ON_JOB_CLOSE = 0x2000
    _SET_QUOTA_AND_TERMINATE = 0x0101
    _SYNCHRONIZE = 0x100000
    _CREATE_SUSPENDED = 0x4
    _EXIT_MILLISECONDS = 10_000

    class _ProcessIdList(ctypes.Structure):
        _fields_ = (
            ("assigned", wintypes.DWORD),
            ("listed", wintypes.DWORD),
            ("ids", ctypes.c_size_t * 1024),
        )

    class ProcessGroup:
        """A job object. Windows kills its processes when our handle to it closes."""

        def __init__(self) -> None:
            self._job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
            limits = (wintypes.DWORD * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, 64-bit
            limits[4] = _KILL_ON_JOB_CLOSE  # BasicLimitInformation.LimitFlags
            if not _kernel.SetInformationJobObject(
                self._job, _EXTENDED_LIMIT_INFORMATION, limits, ctypes.sizeof(limits)
            ):
                raise ctypes.WinError(ctypes.get_last_error())

        def start(self, command: Sequence[str], output: IO[bytes]) -> subprocess.Popen[bytes]:
            """Start a process in the job, out of the reach of Ctrl-C.

            It is suspended until it has joined, or a child that it starts at once would not join.
            """
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP | _CREATE_SUSPENDED,
            )
            handle = wintypes.HANDLE(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, 0, process.pid))
            joined = _kernel.AssignProcessToJobObject(self._job, handle)
            error = ctypes.get_last_error()
            _kernel.CloseHandle(handle)
            if not joined:
                process.kill()
                process.wait()
                raise ctypes.WinError(error)
            psutil.Process(process.pid).resume()
            return process

        def kill(self) -> None:
            """Kill the process and all that it started, and wait until their files are closed."""
            members = _ProcessIdList()
            _kernel.QueryInformationJobObject(
                self._job,
                _BASIC_PROCESS_ID_LIST,
                ctypes.byref(members),
                ctypes.sizeof(members),
                None,
            )
            handles = [
                wintypes.HANDLE(_kernel.OpenProcess(_SYNCHRONIZE, 0, pid))
                for pid in members.ids[: members.listed]
            ]
            _kernel.CloseHandle(self._job)
            for handle in handles:
                _kernel.WaitForSingleObject(handle, _EXIT_MILLISECONDS)
                _kernel.CloseHandle(handle)

else:
    # The watcher is our grandchild, since Ray kills a worker's children as it ends the worker.
    _WATCH = "trap '' HUP INT TERM; exec 3<&0; (read _ <&3; kill -s KILL 0) & wait"

    class ProcessGroup:
        """A process group with a watcher, which kills it when our end of a pipe closes."""

        def __init__(self) -> None:
            self._leader = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )

        def start(self, command: Sequence[str], output: IO[bytes]) -> subprocess.Popen[bytes]:
            """Start a process in the group, out of the reach of Ctrl-C."""
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._leader.pid,
            )

        def kill(self) -> None:
            """Kill the process and all that it started."""
            self._leader.communicate(b"\n")
