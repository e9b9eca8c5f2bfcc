"""Marks for tests that Wine cannot run, though Windows should."""

import ctypes
import sys

import pytest

WINE = sys.platform == "win32" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")

needs_socket_owners = pytest.mark.skipif(WINE, reason="Wine does not say who owns a socket")
needs_large_sends = pytest.mark.skipif(
    WINE, reason="Wine completes a large send in part, on which gRPC aborts"
)
needs_console_script = pytest.mark.skipif(WINE, reason="Wine's packages have no scripts installed")
