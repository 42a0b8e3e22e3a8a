"""Speed, size of text and warnings of the message reader, over folders of ordinary mail.

python -m tests.bench.reading FOLDER...
"""

import argparse
import re
import time
from collections import Counter
from pathlib import Path
from statistics import median

from mailmcp.mime.message import parts
from mailmcp.mime.message.folding import Original, shown_length
from mailmcp.mime.message.reader import read_message


def print_folding(contents):
    by_id = {content.message_id: content for content in contents}
    replies = [content for content in contents if content.references and content.references[-1] in by_id]
    started, folded = time.process_time(), 0
    for reply in replies:
        ancestors = [Original(by_id[each]) for each in reply.references[-3:] if each in by_id]
        folded += shown_length(reply.text, ancestors) < len(reply.text)
    each = (time.process_time() - started) / max(len(replies), 1)
    print(f"{folded:,} of {len(replies):,} replies with a parent are folded, in {each * 1000:.2f} ms each")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "folders", nargs="+", type=Path, help="of .txt or .eml files; spam* folders are skipped"
    )
    paths = sorted(
        path
        for folder in parser.parse_args().folders
        for path in folder.rglob("*")
        if path.suffix in (".txt", ".eml") and not path.parent.name.startswith("spam")
    )
    if not paths:
        parser.error("there is no .txt or .eml file in those folders")
    raws = [path.read_bytes() for path in paths]

    started = time.process_time()
    contents = [read_message(raw) for raw in raws]
    print(
        f"{len(raws):,} messages, {len(raws) / (time.process_time() - started):,.0f} per second of CPU time"
    )

    sizes = []
    for raw, content in zip(raws, contents, strict=True):
        root = parts.parse(raw).root
        if any(part.type == "text/html" for part in root.walk()):
            # Attachments are left out of the raw size, since they would flatter us.
            body = sum(
                part.end - part.start for part in root.walk() if part.type in ("text/html", "text/plain")
            )
            bare = re.sub(r"(?<=\])\(\S+?\)| <http\S+>", "", content.text)
            sizes.append((len(content.text.encode()), len(bare.encode()), body))
    if sizes:
        ours, bare, theirs = map(sum, zip(*sizes, strict=True))
        typical = median(text / max(body, 1) for text, _, body in sizes)
        print(f"{len(sizes)} with HTML: {ours:,} of {theirs:,} bytes, {ours / theirs:.1%}")
        print(f"  median {typical:.1%}; without the targets of links {bare / theirs:.1%}")

    print_folding(contents)
    print("warnings:", dict(Counter(notice.code for content in contents for notice in content.warnings)))
    for path, content in zip(paths, contents, strict=True):
        for notice in content.warnings:
            print(f"  {path.parent.name}/{path.name[:20]} {notice.code}")


if __name__ == "__main__":
    main()
