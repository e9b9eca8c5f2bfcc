"""Processes that cannot outlive the trainer, even if it is killed and they are hung."""

import subprocess
import sys
from collections.abc import Sequence
from typing import IO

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
