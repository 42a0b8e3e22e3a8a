from mailmcp.mime.message.reader import extract, read_message
from tests.corpus import corpus, differences, needs_corpus
from tests.mails import codes


@needs_corpus
def test_every_message_of_the_corpus_reads_as_expected():
    wrong = {}
    for name, raw, expected in corpus():
        content = read_message(raw)
        assert "unreadable" not in codes(content), name
        for attachment in content.attachments:
            file = extract(raw, attachment.part)
            assert (file.name, len(file.data)) == (attachment.name, attachment.size), name
        wrong[name] = differences(
            expected,
            subject=content.subject,
            sender=content.sender.address if content.sender else "",
            attachments=[attachment.name for attachment in content.attachments],
            text=content.text,
        )
    assert {name: found for name, found in wrong.items() if found} == {}
