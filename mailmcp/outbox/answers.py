"""Decides whether an answer, as store/mirror/answers.py defines it, is the one that a follow-up waits for."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mailmcp.mime.compose import subjects
from mailmcp.mime.message.content import Address
from mailmcp.query.language import domains
from mailmcp.store.accounts.own_addresses import is_own
from mailmcp.store.mirror import answers
from mailmcp.store.mirror.answers import Mail
from mailmcp.store.outbox.draft_content import DraftContent


@dataclass(frozen=True)
class FollowUp:
    draft: DraftContent
    parent: Mail | None  # what it replies to
    thread: Sequence[Mail]  # the parent's
    own: Collection[str]  # the owner's addresses

    @cached_property
    def awaited(self) -> set[str]:
        return spellings(awaited(self.draft))

    @property
    def topic(self) -> str:
        """The parent's subject without prefixes, which a reply's subject contains."""
        return subjects.topic(self.parent.content.subject) if self.parent else ""

    def last_word(self, written: float) -> int:
        """Return the time from which mail counts as an answer.

        That is the parent's time, or that of the owner's last mail to the recipients before `written`.
        """
        if self.parent is None:
            return int(written)
        to_them = [
            mail.time
            for mail in self.thread
            if mail.in_sent
            and mail.time <= written
            and self.awaited & spellings([*mail.content.to, *mail.content.cc])
        ]
        return max([self.parent.time, *to_them])

    def answers_among(self, from_awaited: Iterable[Mail], since: int) -> list[Mail]:
        """The answers, earliest first, in the thread or among other mail from those who are waited for."""
        recent = [
            mail
            for mail in (*self.thread, *from_awaited)
            if mail.time >= since and not self._is_quoted(mail) and not self._is_own(mail)
        ]
        bystanders = self._bystanders(since)
        found = [mail for mail in recent if mail.sender not in bystanders and self._answers(mail)]
        return sorted(found, key=lambda mail: (mail.time, mail.id))

    def placed(self, outside: Iterable[Mail]) -> list[Mail]:
        """Keep the mail that is from an awaited sender or refers to the thread. The latter joins it."""
        ids = {mail.content.message_id for mail in self.thread} - {""}
        return [
            replace(mail, thread=self.thread[0].thread) if ids.intersection(mail.content.references) else mail
            for mail in outside
            if mail.sender in self.awaited or ids.intersection(mail.content.references)
        ]

    def _answers(self, mail: Mail) -> bool:
        content, draft = mail.content, self.draft
        invitation = self.parent.content.invite if self.parent else None
        if not answers.by_a_person(content):
            return False
        if content.invite and content.invite.is_answer:
            return mail.sender in self.awaited and bool(invitation and invitation.uid == content.invite.uid)
        if self.parent and mail.thread == self.parent.thread:
            return True
        if not draft.in_reply_to and not self.parent:
            return True  # A new mail has no conversation, so whatever its recipient writes counts.
        topics = {_topic(draft.subject), *([_topic(self.parent.content.subject)] if self.parent else [])}
        return draft.in_reply_to in content.references or _topic(content.subject) in topics

    def _is_quoted(self, mail: Mail) -> bool:
        """Whether the follow-up itself refers to it. Times cannot tell, within one second."""
        is_parent = self.parent is not None and mail.id == self.parent.id
        return is_parent or mail.content.message_id in self.draft.references

    def _is_own(self, mail: Mail) -> bool:
        if mail.sender in self.awaited and mail.sender != self.draft.sender.address.lower():
            return False  # Someone else may write from a mailbox that the owner has connected.
        return mail.in_sent or mail.in_drafts or is_own(mail.sender, self.own)

    def _bystanders(self, since: int) -> set[str]:
        """The addresses in the thread that are not waited for.

        Someone new to the thread is not among them: they may be a deputy, or a second address.
        """
        people = [*self.draft.cc, *self.draft.bcc]
        for mail in self.thread:
            if mail.time < since or self._is_quoted(mail) or self._is_own(mail):
                content = mail.content
                people += filter(None, [content.sender, *content.to, *content.cc, *content.bcc])
        others = spellings(people) - self.awaited
        if self.parent and self.awaited & spellings(self.parent.content.reply_to):
            others.discard(self.parent.sender)  # Who asks for replies elsewhere still writes from here.
        return others


def awaited(draft: DraftContent) -> list[Address]:
    """Those whose answer a follow-up waits for."""
    return draft.to or draft.cc or draft.bcc


def spellings(people: Iterable[Address]) -> set[str]:
    return {spelling for person in people for spelling in domains.spellings(person.address.lower())}


def _topic(subject: str) -> str:
    """The subject without prefixes, and without the tags that gateways and ticket systems add."""
    return " ".join(subjects.topic(re.sub(r"\[[^\]]*\]", "", subject).strip()).casefold().split())
