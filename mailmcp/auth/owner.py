"""Each person's password, and the sessions that it opens. An agent's token opens none."""

import asyncio
import hmac
import re
import secrets
import unicodedata
from collections.abc import Collection
from contextlib import suppress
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
SHELL = "a command"  # in place of an address
SHORTEST_PASSWORD = 10
LONGEST_PASSWORD = 1000
SESSION_SECONDS = 30 * 86400
# Without a host name of our own, only a secret path keeps the cookie from the machine's other ports.
SHORT_SESSION_SECONDS = 3600
FRESH_SECONDS = 600
# A session's secret is random text, a dot, and its tie: this word, or else the hash of the browser's key.
OWN_HOST = "host"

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


def _for_shell(tx: Tx, person_id: int) -> list[str]:
    """Return the hashes that a command accepts: the person's, and that of whoever runs the server."""
    return [hashed for each in dict.fromkeys((person_id, FIRST_PERSON)) if (hashed := _stored(tx, each))]


async def is_guarded(db: Database, person_id: int) -> bool:
    """Whether there is a password that a command for this person can ask for."""
    return bool(await db.read(_for_shell, person_id))


async def check_at_shell(db: Database, password: str, person_id: int) -> None:
    """Raise Invalid for a wrong password given to a command, and Refused after too many."""
    # Counted apart, so that guesses from the network cannot lock the owner out of the terminal.
    await _check(db, password, await db.read(_for_shell, person_id), Guess(person_id, SHELL, browser=SHELL))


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
    browser = guesses.known_among(marks, hashed) if hashed else ""
    return await _check(db, password, [hashed] if hashed else [], Guess(whose, address, browser))


async def _check(db: Database, password: str, hashes: list[str], guess: Guess) -> str:
    alone = await db.read(people.count) == 1
    remedy = (
        "run `mailmcp password --reset` on the server"
        if alone or (guess.address, guess.whose) == (SHELL, FIRST_PERSON)
        else "ask whoever runs this server for a new link"
    )
    if not await db.write(guess.count):
        raise Refused(f"Too many wrong passwords. Try again in {guess.minutes_left} min, or {remedy}.")
    if hashed := await asyncio.to_thread(_matching, hashes, password):
        await db.write(guess.was_right)
        return hashed
    if isinstance(guess.whose, int):
        await db.write(
            audit.write,
            audit.VISITOR,
            "sign_in",
            person_id=guess.whose,
            target=guess.address,
            outcome="wrong password",
        )
    raise Invalid(f"That is not the password{'' if alone else ' for that name'}. If it is lost, {remedy}.")


async def sign_in(
    db: Database,
    password: str,
    address: str,
    name: str = "",
    marks: Collection[str] = (),
    *,
    own_host: bool = False,
    key: str = "",
) -> Session:
    """Open a session for the person of this name. A lone owner needs none. Raises like `check_password`.

    `own_host` says that no other program can be given the cookie. `key` is the one that the browser keeps.
    """
    person = await db.read(lambda tx: people.named(tx, name if people.count(tx) > 1 else ""))
    hashed = await check_password(db, password, address, person.id if person else people.folded(name), marks)
    assert person
    secret = f"{secrets.token_urlsafe(32)}.{OWN_HOST if own_host else key and digest(key)}"

    def open_session(tx: Tx) -> None:
        people.lock(tx, person.id)
        if _stored(tx, person.id) != hashed:
            raise Invalid("The password has just been changed. Type the new one.")
        sessions.add(tx, person.id, digest(secret), session_seconds(secret))
        audit.write(tx, audit.OWNER, "sign_in", person_id=person.id, target=address)

    await db.write(open_session)
    return Session(secret, guesses.known_among(marks, hashed) or guesses.mark_browser(hashed))


def _matching(hashes: list[str], password: str) -> str | None:
    if not hashes:
        _hasher.hash(_as_typed(password))  # It takes as long, so the time does not tell who is here.
    for hashed in hashes:
        with suppress(VerificationError):
            _hasher.verify(hashed, _as_typed(password))
            return hashed
    return None


def _tie(secret: str) -> str:
    return secret.partition(".")[2]


def session_seconds(secret: str) -> int:
    return SESSION_SECONDS if _tie(secret) == OWN_HOST else SHORT_SESSION_SECONDS


def can_prove(secret: str) -> bool:
    """Whether a form of this session can show, without the password, that it comes from the owner."""
    return bool(_tie(secret))


def proves(secret: str, key: str) -> bool:
    """Whether a form with this key comes from the browser that opened this session."""
    return _tie(secret) == OWN_HOST or hmac.compare_digest(_tie(secret).encode(), digest(key).encode())


async def signed_in_as(db: Database, secret: str) -> Person | None:
    return await db.read(sessions.person, digest(secret))


async def signed_in_just_now(db: Database, secret: str) -> bool:
    return await db.read(sessions.outlasts, digest(secret), session_seconds(secret) - FRESH_SECONDS)


async def sign_out(db: Database, secret: str) -> None:
    await db.write(sessions.remove, digest(secret))
