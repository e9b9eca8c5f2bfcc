"""Processes that cannot outlive the trainer, even if it is killed and they are hung."""

import subprocess
import sys
from collections.abc import Sequence
from typing import IO

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE
    _EXTENDED_LIMIT_INFORMATION = 9
    _KILL_ON_JOB_CLOSE = 0x2000
    _SET_QUOTA_AND_TERMINATE = 0x0101

    class Tether:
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
            """Start a process in the job, out of the reach of Ctrl-C."""
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
            )
            handle = wintypes.HANDLE(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, 0, process.pid))
            _kernel.AssignProcessToJobObject(self._job, handle)
            _kernel.CloseHandle(handle)
            return process

        def cut(self) -> None:
            """Kill the process and all that it started."""
            _kernel.CloseHandle(self._job)

else:
    # The watcher is our grandchild, since Ray kills a worker's children as it ends the worker.
    _WATCH = "trap '' HUP INT TERM; exec 3<&0; (read _ <&3; kill -s KILL 0) & wait"

    class Tether:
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

        def cut(self) -> None:
            """Kill the process and all that it started."""
            self._leader.communicate(b"\n")
