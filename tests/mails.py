"""Raw messages, written byte by byte so that they can be as wrong as real ones."""

import base64


def part(body, kind="text/plain; charset=utf-8", **headers):
    lines = [f"Content-Type: {kind}"] if kind else []
    lines += [f"{name.rstrip('_').replace('_', '-').title()}: {value}" for name, value in headers.items()]
    head = "".join(f"{line}\r\n" for line in lines).encode()
    return head + b"\r\n" + (body.encode() if isinstance(body, str) else body)


def file(data, name, kind="application/octet-stream"):
    return part(
        base64.encodebytes(data),
        kind,
        content_transfer_encoding="base64",
        content_disposition=f'attachment; filename="{name}"',
    )


def multipart(*parts, kind="mixed", boundary=None, **headers):
    boundary = boundary or f"={sum(map(len, parts))}="
    body = (
        b"".join(f"--{boundary}\r\n".encode() + one + b"\r\n" for one in parts)
        + f"--{boundary}--\r\n".encode()
    )
    return part(body, f'multipart/{kind}; boundary="{boundary}"', **headers)


def html(source, **headers):
    return part(source, "text/html; charset=utf-8", **headers)


def codes(content):
    return [notice.code for notice in content.warnings]


def nested(depth):
    levels = (f"Content-Type: multipart/mixed; boundary={level}x\n\n--{level}x\n" for level in range(depth))
    return "".join(levels).encode() + part("End")
