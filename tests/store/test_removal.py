import pytest

from mailmcp.errors import StorageUnavailable
from mailmcp.store.accounts import removal
from mailmcp.store.worker import leases
from tests.servers.dovecot import letter
from tests.world import synced


@pytest.mark.both_databases
async def test_an_interrupted_removal_syncs_afresh_and_a_whole_one_spares_the_others(
    world, dovecot, monkeypatch
):
    other = dovecot.account()
    other.fill([letter("Kept")])
    world.account.fill(letter(f"Gone {number}") for number in range(5))
    await world.connect(other)
    mailbox = await world.connect()
    agent = await world.agent()
    monkeypatch.setattr(removal, "BATCH", 2)

    def once(tx, mailbox_id):
        if purged:
            raise StorageUnavailable("interrupted")
        purged.append(purge_some(tx, mailbox_id))
        return purged[0]

    purged, purge_some = [], removal._purge_some
    with monkeypatch.context() as patch, pytest.raises(StorageUnavailable):
        patch.setattr(removal, "_purge_some", once)
        patch.setattr(leases, "SECONDS", 3)
        await removal.erase(world.db, mailbox.id)
    assert [hit["subject"] for hit in await agent.search()] == ["Kept"]
    await synced(world.installation, mailbox)
    assert len(await agent.search("gone")) == 5

    await removal.erase(world.db, mailbox.id)
    assert [each["address"] for each in (await agent.list_mailboxes())["mailboxes"]] == [other.address]
    assert [hit["subject"] for hit in await agent.search("gone OR kept")] == ["Kept"]
