"""Each person's password, and the sessions that it opens. No agent's token is worth anything here."""

import asyncio
import re
import secrets
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from mailmcp.auth import guesses
from mailmcp.auth.guesses import Guess
from mailmcp.auth.tokens import digest
from mailmcp.errors import Invalid, Refused
from mailmcp.store.accounts import people
from mailmcp.store.accounts.people import Person
from mailmcp.store.auth import invitations, sessions
from mailmcp.store.db import key_values
from mailmcp.store.db.database import Database
from mailmcp.store.db.sql import Tx
from mailmcp.store.history import audit
from mailmcp.store.tables.core import FIRST_PERSON

PASSWORD = "password"
SHORTEST_PASSWORD = 10
LONGEST_PASSWORD = 1000
SESSION_SECONDS = 30 * 86400
FRESH_SECONDS = 600

# Argon2id in 19 MiB, so that several attempts at once fit a small server.
_hasher = PasswordHasher(time_cost=3, memory_cost=19 * 1024, parallelism=1)


class Session(NamedTuple):
    secret: str
    browser: str  # a mark by which this browser is known at its next sign-in


def _as_typed(password: str) -> bytes:
    """Normalise a password. A phone's keyboard adds a space, and may compose accents in another way."""
    return unicodedata.normalize("NFKC", password[: LONGEST_PASSWORD + 1]).strip().encode(errors="replace")


def _stored(tx: Tx, person_id: int) -> str | None:
    return key_values.get(tx, people.key(person_id, PASSWORD))


async def has_password(db: Database, person_id: int = FIRST_PERSON) -> bool:
    return await db.read(_stored, person_id) is not None


async def hash_password(password: str) -> str:
    """Hash a new password. Raises Invalid for one that will not do."""
    if len(password.strip()) < SHORTEST_PASSWORD or len(password) > LONGEST_PASSWORD:
        raise Invalid(
            f"A password has {SHORTEST_PASSWORD} to {LONGEST_PASSWORD:,} characters. A few words will do."
        )
    if re.search("[\x00-\x1f\x7f\ud800-\udfff]", password.strip()):
        raise Invalid("A password is one line of UTF-8 text, with no control codes. Give another.")
    return await asyncio.to_thread(_hasher.hash, _as_typed(password))


def store_password(tx: Tx, person_id: int, hashed: str, staying: str = "") -> None:
    """Store a password's hash, close the person's link, lift a lock-out, and end their other sessions."""
    invitations.close(tx, person_id)
    if person_id in people.leaving(tx):
        raise Refused("This person is being removed.")
    key_values.put(tx, people.key(person_id, PASSWORD), hashed)
    sessions.remove_all(tx, person_id, but=digest(staying))
    guesses.forget(tx, person_id)
    audit.write(tx, audit.OWNER, "set_password", person_id=person_id)


async def set_password(
    db: Database, password: str, person_id: int = FIRST_PERSON, *, first: bool = False, staying: str = ""
) -> None:
    """Set a password. With `first`, none may be set yet. `staying` is the secret of a session to keep."""
    hashed = await hash_password(password)

    def store(tx: Tx) -> None:
        if first and key_values.put_first(tx, people.key(person_id, PASSWORD), hashed) != hashed:
            raise Refused("A password has been set already. Sign in with it.")
        store_password(tx, person_id, hashed, staying)

    await db.write_durably(store)


async def check_password(
    db: Database, password: str, address: str, whose: int | str = FIRST_PERSON, marks: Collection[str] = ()
) -> str:
    """The stored hash, if the password fits. Raises Invalid for a wrong one, and Refused after too many.

    `whose` is a person's id, or a name that nobody has, which is answered as if somebody had it. `marks` are
    those that the browser got at earlier sign-ins.
    """
    hashed = await db.read(_stored, whose) if isinstance(whose, int) else None
    alone = await db.read(people.count) == 1
    remedy = (
        "run `mailmcp password` on the server" if alone else "ask whoever runs this server for a new link"
    )
    guess = Guess(whose, address, guesses.known_among(marks, hashed) if hashed else "")
    if not await db.write(guess.count):
        raise Refused(f"Too many wrong passwords. Try again in {guess.minutes_left} min, or {remedy}.")
    if not await asyncio.to_thread(_matches, hashed, password) or not hashed:
        if isinstance(whose, int):
            await db.write(
                audit.write,
                audit.VISITOR,
                "sign_in",
                person_id=whose,
                target=address,
                outcome="wrong password",
            )
        raise Invalid(
            f"That is not the password{'' if alone else ' for that name'}. If it is lost, {remedy}."
        )
    await db.write(guess.was_right)
    return hashed


async def sign_in(
    db: Database, password: str, address: str, name: str = "", marks: Collection[str] = ()
) -> Session:
    """Open a session for the person of this name. A lone owner needs none. Raises like `check_password`."""
    person = await db.read(lambda tx: people.named(tx, name if people.count(tx) > 1 else ""))
    hashed = await check_password(db, password, address, person.id if person else people.folded(name), marks)
    assert person
    secret = secrets.token_urlsafe(32)

    def open_session(tx: Tx) -> None:
        people.lock(tx, person.id)
        if _stored(tx, person.id) != hashed:
            raise Invalid("The password has just been changed. Type the new one.")
        sessions.add(tx, person.id, digest(secret), SESSION_SECONDS)
        audit.write(tx, audit.OWNER, "sign_in", person_id=person.id, target=address)

    await db.write(open_session)
    return Session(secret, guesses.known_among(marks, hashed) or guesses.mark_browser(hashed))


def _matches(hashed: str | None, password: str) -> bool:
    if hashed is None:
        _hasher.hash(_as_typed(password))  # It takes as long, so the time does not tell who is here.
        return False
    try:
        return _hasher.verify(hashed, _as_typed(password))
    except VerificationError:
        return False


async def signed_in_as(db: Database, secret: str) -> Person | None:
    return await db.read(sessions.person, digest(secret))


async def signed_in_just_now(db: Database, secret: str) -> bool:
    return await db.read(sessions.outlasts, digest(secret), SESSION_SECONDS - FRESH_SECONDS)


async def sign_out(db: Database, secret: str) -> None:
    await db.write(sessions.remove, digest(secret))
