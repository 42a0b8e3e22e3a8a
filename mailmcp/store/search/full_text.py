"""The words of a query as SQL.

Each database's index finds the messages that hold all the terms, and the stored terms then show whether a
phrase stands in order. Terms reach the database only as parameters.
"""

import re
import zlib
from functools import cache
from typing import Any

from sqlalchemy import (
    BindParameter,
    Boolean,
    ColumnElement,
    Select,
    Text,
    and_,
    bindparam,
    cast,
    func,
    literal,
    or_,
    select,
)
from sqlalchemy.dialects.postgresql import TSQUERY

from mailmcp.query.index import tokenizer, tokens
from mailmcp.query.language.tree import And, Node, Or, Words, leaves
from mailmcp.store.db.prepared import Prepared
from mailmcp.store.db.sql import Tx, is_sqlite
from mailmcp.store.mirror.views import View
from mailmcp.store.search.reach import any_row
from mailmcp.store.tables.core import mailboxes
from mailmcp.store.tables.index import documents, words

_OWN: BindParameter[Any] = bindparam("mailboxes", expanding=True)
_OTHERS = Prepared(select(any_row(mailboxes.c.id, mailboxes.c.id.not_in(_OWN))))


def only_mailboxes(tx: Tx, view: View) -> tuple[Node, ...] | None:
    """The terms to add to a query, so that the index skips the mailboxes outside the view.

    That is nothing if there are none. None if the view has no mailbox.
    """
    (others,) = _OTHERS.first(tx, mailboxes=view.mailbox_ids)
    if not others:
        return ()
    own = tuple(Words((tokens.mailbox(id),)) for id in view.mailbox_ids)
    return (Or(own),) if own else None


def only_words(node: Node) -> bool:
    """Whether the index can answer this part of a query by itself."""
    if isinstance(node, And | Or):
        return bool(node.parts) and all(map(only_words, node.parts))
    return isinstance(node, Words)


def matches(tx: Tx, node: Node) -> Select[Any]:
    """The ids of the messages that match, as the column `id`."""
    stored = documents.alias()
    found = _with_terms(is_sqlite(tx), literal(expression(tx, node), Text), stored)
    if not has_phrase(node):
        return found
    in_order = holds(tx, node, stored.c.terms)
    if is_sqlite(tx):
        in_order = select(stored.c.message_id).where(stored.c.message_id == words.c.rowid, in_order).exists()
    return found.where(in_order)


@cache
def by_parameter(sqlite: bool) -> Select[Any]:
    """`matches` for a query without phrases, whose `expression` is given as the parameter `terms`."""
    return _with_terms(sqlite, bindparam("terms", type_=Text), documents.alias())


def any_holds_terms(tx: Tx, node: Node) -> bool:
    """Whether any message at all has these terms, in whatever order."""
    return _first(is_sqlite(tx)).first(tx, terms=expression(tx, node)) is not None


def expression(tx: Tx, node: Node) -> str:
    """The terms of a query in the syntax of the database's index."""
    if is_sqlite(tx):
        return _expression(node, '"{}"', "*", " AND ", " OR ")
    return _expression(node, "'{}'", ":*", " & ", " | ")


def stored_start(tx: Tx) -> ColumnElement[Any]:
    """The first bytes of `documents.terms`, which `start_of` decodes."""
    return func.substr(documents.c.terms, 1, tokens.START_BYTES, type_=documents.c.terms.type)


def start_of(stored: str | bytes) -> str:
    """The first terms of a document, the same from both databases."""
    start = (
        stored.encode()
        if isinstance(stored, str)
        else zlib.decompressobj().decompress(stored, tokens.START_BYTES)
    )
    return start[: tokens.START_BYTES].decode(errors="ignore")


def unpacked(stored: str | bytes) -> str:
    """All the terms of a document. SQLite keeps them compressed."""
    return stored if isinstance(stored, str) else zlib.decompress(stored).decode()


def holds(tx: Tx, node: Node, terms: ColumnElement[Any]) -> ColumnElement[bool]:
    """The condition that one message's stored terms match. It agrees with `matches`, without the index."""
    if isinstance(node, Or) and len(plain := _single_terms(node)) == len(node.parts) > 1:
        # `me` may stand for more addresses than SQLite can join with OR.
        return _fits(tx, terms, f" (?:{'|'.join(map(re.escape, plain))}) ")
    if isinstance(node, And | Or):
        return (and_ if isinstance(node, And) else or_)(*(holds(tx, part, terms) for part in node.parts))
    assert isinstance(node, Words)
    if node.spelled_out:
        return holds(tx, _spellings(node), terms)
    end = "" if node.prefix else " "
    phrase = f" {' '.join(node.terms)}{end}"
    if node.terms[1:] and (pattern := tokenizer.any_spelling(phrase)) != phrase:
        # "Hansestadt Lübeck" is stored as "hansestadt lubeck", and "luebeck" stands apart from the text.
        spelled = [term for term in node.terms if tokenizer.any_spelling(term) != term]
        present = [
            holds(tx, Words((term,), node.prefix and term == node.terms[-1]), terms) for term in spelled
        ]
        return and_(_fits(tx, terms, pattern), *present)
    if not is_sqlite(tx):
        return func.strpos(terms, phrase) > 0
    if "holds" not in tx.info:
        tx.connection.create_function("holds", 2, _holds)
        tx.info["holds"] = True
    return func.holds(terms, phrase.encode(), type_=Boolean)


def is_ordered(tx: Tx, node: Node) -> bool:
    """Whether the index can give the newest matches without reading all. GIN never can."""
    return is_sqlite(tx) and not any(isinstance(leaf, Words) and leaf.prefix for leaf, _ in leaves(node))


def has_phrase(node: Node) -> bool:
    return any(isinstance(leaf, Words) and len(leaf.terms) > 1 for leaf, _ in leaves(node))


def _single_terms(node: Or) -> list[str]:
    """The alternatives that are one whole term, in one spelling."""
    alike = (part for part in node.parts if isinstance(part, Words) and not (part.prefix or part.spelled_out))
    return [part.terms[0] for part in alike if len(part.terms) == 1]


def _spellings(node: Words) -> Or:
    return Or((Words(node.terms, node.prefix), Words(node.spelled_out, node.prefix)))


def _fits(tx: Tx, terms: ColumnElement[Any], pattern: str) -> ColumnElement[bool]:
    """Whether the stored terms match a regular expression."""
    if not is_sqlite(tx):
        return terms.regexp_match(pattern)
    if "fits" not in tx.info:
        tx.connection.create_function("fits", 2, _search)
        tx.info["fits"] = True
    return func.fits(terms, pattern.encode(), type_=Boolean)


def _search(stored: bytes, pattern: bytes) -> bool:
    return re.search(pattern, zlib.decompress(stored)) is not None


def _holds(stored: bytes, phrase: bytes) -> bool:
    return phrase in zlib.decompress(stored)


def _with_terms(sqlite: bool, sought: ColumnElement[str], stored: Any) -> Select[Any]:
    if sqlite:
        return select(words.c.rowid.label("id")).where(words.c.words.bool_op("MATCH")(sought))
    indexed = func.term_vector(stored.c.terms).bool_op("@@")(cast(sought, TSQUERY))
    # OFFSET keeps the planner from folding this into the outer query, where it may skip the index.
    return select(stored.c.message_id.label("id")).where(indexed).offset(0)


@cache
def _first(sqlite: bool) -> Prepared:
    return Prepared(select(by_parameter(sqlite).subquery().c.id).limit(1))


def _expression(node: Node, quoted: str, star: str, both: str, either: str) -> str:
    """The words in one database's syntax. No term holds a quote, backslash or space, so none is escaped."""
    if isinstance(node, And | Or):
        parts = [_expression(part, quoted, star, both, either) for part in node.parts]
        return f"({(both if isinstance(node, And) else either).join(parts)})"
    assert isinstance(node, Words)
    if node.spelled_out:
        return _expression(_spellings(node), quoted, star, both, either)
    terms = [quoted.format(term) for term in node.terms]
    if node.prefix:
        terms[-1] += star
    return f"({both.join(dict.fromkeys(terms))})"
