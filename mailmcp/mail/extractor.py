"""The process that reads one file, and ends: a line of JSON and the file in, a Document as JSON out."""

import base64
import json
import os
import resource
import sys
from contextlib import suppress
from dataclasses import asdict

from mailmcp.mime.documents.reader import read_document
from mailmcp.mime.message.content import File


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    os.nice(5)  # calls that answer in milliseconds go first
    # The limit on processor time ends this process even if the replica that waits for it is killed.
    limits = {
        resource.RLIMIT_AS: request["memory"],
        resource.RLIMIT_CPU: request["seconds"],
        resource.RLIMIT_CORE: 0,
    }
    for kind, most in limits.items():
        with suppress(ValueError):  # a lower limit is in force already, or this is macOS
            resource.setrlimit(kind, (most, most))
    file = File(request["name"], request["type"], sys.stdin.buffer.read())
    document = read_document(file, request["first_scan"])
    sys.stdout.write(json.dumps(asdict(document), default=lambda data: base64.b64encode(data).decode()))


if __name__ == "__main__":
    main()
