"""A folder of public test mail, named by MAILMCP_TEST_CORPUS, and its expected.json.

That file maps a message's path to any of `subject`, `from`, `attachments` (names) and `body_contains`.
"""

import json
import os
from pathlib import Path

import pytest

FOLDER = os.environ.get("MAILMCP_TEST_CORPUS")

needs_corpus = pytest.mark.skipif(not FOLDER, reason="MAILMCP_TEST_CORPUS names no folder of test mail")


def corpus():
    """Each message's path inside the folder, its bytes, and what is expected of it."""
    root = Path(FOLDER)
    expected = json.loads((root / "expected.json").read_text(encoding="utf-8"))
    names = sorted({path.relative_to(root).as_posix() for path in root.rglob("*.eml")} | set(expected))
    assert names, f"{root} holds no .eml files"
    return [(name, (root / name).read_bytes(), expected.get(name, {})) for name in names]


def differences(expected, *, subject, sender, attachments, text):
    found = []
    if "subject" in expected and _collapsed(subject) != _collapsed(expected["subject"]):
        found.append(f"the subject is {subject!r}")
    if "from" in expected and sender.lower() != expected["from"].lower():
        found.append(f"the sender is {sender!r}")
    found += [
        f"no attachment {name!r}" for name in expected.get("attachments", []) if name not in attachments
    ]
    wanted = expected.get("body_contains", [])
    return found + [
        f"the text lacks {words!r}" for words in wanted if _collapsed(words) not in _collapsed(text)
    ]


def _collapsed(text):
    return " ".join(text.split())
