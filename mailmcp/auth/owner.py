"""Each person's password, and the sessions that it opens. No agent's token is worth anything here."""

import asyncio
import re
import secrets
import time
import unicodedata

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from mailmcp.auth.limits import network_of, window_end
from mailmcp.auth.tokens import digest
from mailmcp.errors import Invalid, Refused
from mailmcp.store.accounts import people
from mailmcp.store.accounts.people import Person
from mailmcp.store.auth import rates, sessions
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

ATTEMPTS = "sign-in"
ATTEMPT_SECONDS = 15 * 60
ATTEMPTS_PER_ADDRESS = 10
ATTEMPTS_IN_ALL = 100

# Argon2id in 19 MiB, so that several attempts at once fit a small server.
_hasher = PasswordHasher(time_cost=3, memory_cost=19 * 1024, parallelism=1)


def _as_typed(password: str) -> bytes:
    """Normalise a password. A phone's keyboard adds a space, and may compose accents in another way."""
    return unicodedata.normalize("NFKC", password[: LONGEST_PASSWORD + 1]).strip().encode(errors="replace")


async def has_password(db: Database, person_id: int = FIRST_PERSON) -> bool:
    return await db.read(key_values.get, people.key(person_id, PASSWORD)) is not None


async def set_password(
    db: Database, password: str, person_id: int = FIRST_PERSON, *, first: bool = False
) -> None:
    """Store the password, sign every browser out and lift a lock-out. With `first`, none may be set yet."""
    if len(password.strip()) < SHORTEST_PASSWORD or len(password) > LONGEST_PASSWORD:
        raise Invalid(
            f"A password has {SHORTEST_PASSWORD} to {LONGEST_PASSWORD:,} characters. A few words will do."
        )
    if re.search("[\x00-\x1f\x7f\ud800-\udfff]", password.strip()):
        raise Invalid("A password is one line of UTF-8 text, with no control codes. Give another.")
    hashed = await asyncio.to_thread(_hasher.hash, _as_typed(password))

    def store(tx: Tx) -> None:
        if first and key_values.put_first(tx, people.key(person_id, PASSWORD), hashed) != hashed:
            raise Refused("A password has been set already. Sign in with it.")
        key_values.put(tx, people.key(person_id, PASSWORD), hashed)
        sessions.remove_all(tx, person_id)
        rates.forget(tx, ATTEMPTS)
        audit.write(tx, audit.OWNER, "set_password", person_id=person_id)

    await db.write_durably(store)


async def check_password(db: Database, password: str, address: str, person_id: int = FIRST_PERSON) -> str:
    """The stored hash, if the password fits. Raises Invalid for a wrong one, and Refused after too many."""
    until = window_end(time.time(), ATTEMPT_SECONDS)
    mine = f"{ATTEMPTS} {network_of(address)}"

    def may_try(tx: Tx) -> bool:
        # An address that is shut out adds nothing to the total, or it could shut out the owner too.
        return (
            rates.add(tx, until, {mine: 1})[mine] <= ATTEMPTS_PER_ADDRESS
            and rates.add(tx, until, {ATTEMPTS: 1})[ATTEMPTS] <= ATTEMPTS_IN_ALL
        )

    # Counted before the check, so that guesses sent side by side get no extra tries.
    if not await db.write(may_try):
        minutes = int(until - time.time()) // 60 + 1
        raise Refused(
            f"Too many wrong passwords. Try again in {minutes} min, or run `mailmcp password` on the server."
        )
    hashed = await db.read(key_values.get, people.key(person_id, PASSWORD))
    if not hashed or not await asyncio.to_thread(_matches, hashed, password):
        await db.write(
            audit.write,
            audit.VISITOR,
            "sign_in",
            person_id=person_id,
            target=address,
            outcome="wrong password",
        )
        raise Invalid("That is not the password. If it is lost, run `mailmcp password` on the server.")
    await db.write(rates.add, until, {mine: -1, ATTEMPTS: -1})
    return hashed


async def sign_in(db: Database, password: str, address: str, person_id: int = FIRST_PERSON) -> str:
    """The secret of a new session. Raises as `check_password` does."""
    hashed = await check_password(db, password, address, person_id)
    secret = secrets.token_urlsafe(32)

    def open_session(tx: Tx) -> None:
        if key_values.get(tx, people.key(person_id, PASSWORD)) != hashed:
            raise Invalid("The password has just been changed. Type the new one.")
        sessions.add(tx, person_id, digest(secret), SESSION_SECONDS)
        audit.write(tx, audit.OWNER, "sign_in", person_id=person_id, target=address)

    await db.write(open_session)
    return secret


def _matches(hashed: str, password: str) -> bool:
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
