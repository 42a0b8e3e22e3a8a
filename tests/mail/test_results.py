import json

import pytest

from mailmcp.mail.results import cut, fitting


@pytest.mark.parametrize(
    "line", ["plain words\n", "Добрый день\n", "会議の予定", "😀", '"\\\x01', "a" * 900 + "я" * 900]
)
def test_pages_are_measured_in_bytes_and_lose_nothing(line):
    text, pages, start = line * (9000 // len(line)), [], 0
    while start is not None:
        page, start = cut(text, start, 1000)
        pages.append(page)
    assert "".join(pages) == text
    assert 800 < max(len(json.dumps(page, ensure_ascii=False).encode()) - 2 for page in pages) <= 1000


def test_a_list_is_measured_in_bytes_and_keeps_one_item():
    assert len(fitting(["я" * 100] * 10, 1000)) == 4
    assert len(fitting(["я" * 1000] * 10, 1000)) == 1
