"""Telling which of a project's files may hold secrets, and so stay out of a run's record."""

import re
from collections.abc import Sequence

from trainers.settings.secrets import DISTINCTIVE

_SECRET_FILE = re.compile(
    r"\.(env|envrc|pem|key|p8|p12|pfx|ppk|keystore|jks|ulf|tfvars|netrc|npmrc|pypirc)$"
    r"|/\.env[.-][^/]*$|/id_(rsa|dsa|ecdsa|ed25519)[^/]*$|/\.?(secrets|credentials)[/.]"
    r"|/(_netrc|\.upmconfig\.toml|google-services\.json|googleservice-info\.plist)$"
    r"|(secret|credential|password|token|api[-_]?key|service[-_]?account)s?([-_.][^/]*)?"
    r"\.(json|ya?ml|toml|ini|cfg|conf|config|txt|xml|properties)$"
    r"|[/._-](secret|credential|password|token)s?$",
    re.IGNORECASE,
)
_NAME = rb"(secret|passw(or)?d|token|(api|access|private)[-_]?key|credential)s?"
_SECRET_TEXT = re.compile(
    rb"PRIVATE KEY-|://[^/\s:]+:[^/\s]+@"  # a key file, or a login in a URL
    + rb"|(%b[\"']?(: \w+)?\s*[=:]\s*|\bkey=)[\"'][^\s\"']{6,}[\"']" % _NAME  # in code
    + rb"|%b\s*[=:]\s*[^\s;.()]{6,}\s*$" % _NAME  # in a config
    + rb"|--(%b|key)[\"', =]+[^\s$<-]{6}" % _NAME,  # in a command
    re.IGNORECASE | re.MULTILINE,
)


def may_hold_secrets(paths: Sequence[str], content: bytes, known: Sequence[str]) -> bool:
    """Judge a file or a patch by its names, by the look of its text, and by `known` values."""
    is_config = paths[-1].lower().endswith((".yaml", ".yml"))
    wanted = (each for each in known if is_config or len(each) >= DISTINCTIVE)
    return (
        any(_SECRET_FILE.search(f"/{path}") for path in paths)
        or any(secret.encode(errors="replace") in content for secret in wanted)
        or _SECRET_TEXT.search(content) is not None
    )
