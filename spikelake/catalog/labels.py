"""Labels are kept by the command that gave them, so a session's must be picked out to go with it."""

from dataclasses import replace

from spikelake.catalog.snapshot import Draft
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import read_table, write_table
from spikelake.hashing import hash_values


def withdraw_labels(storage: Storage, draft: Draft) -> None:
    """Take out the labels of the sessions that a draft removes.

    A pipeline's labels follow its file instead. Their hashes are all that would keep that file
    from labelling other spikes, if the session came back re-curated.
    """
    gone = tuple(f"{s}/" for s in set(draft.base.session_ids()) - set(draft.session_ids()))
    for output in list(draft.find("labels")) if gone else ():
        if not output.slot.name.rpartition("@")[2].isdecimal():
            continue
        rows = read_table(storage, output.tables["label_records"]).to_pandas()
        kept = rows[~rows["unit_id"].str.startswith(gone)]
        if kept.empty:
            draft.remove(output.slot)
        elif len(kept) < len(rows):
            record = write_table(storage, "label_records", {**kept})
            key = hash_values(output.key, record["hash"])
            # Not `put`: they still come from the commit that gave them.
            draft.set(output.slot, replace(output, key=key, tables={"label_records": record}))
