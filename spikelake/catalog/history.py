"""Naming a version, and making an earlier one current again."""

from spikelake.catalog.log import RETENTION, Catalog, resolve
from spikelake.catalog.snapshot import Draft, Output, Slot
from spikelake.errors import InputError, NotFoundError, counted
from spikelake.report import Report

# These describe the history itself, so going back in it leaves them as they are.
HISTORY_KINDS = ("tag", "summary", RETENTION.kind)


def tag(
    catalog: Catalog, name: str, *, at: int | str | None = None, delete: bool = False
) -> Report:
    """Name a version, by default the newest. A tag never moves, so it always gives the same rows."""
    if not name.strip() or name.isdecimal():
        raise InputError(f"{name!r} cannot be a tag, which must not look like a version.")
    slot = Slot("tag", name)

    def change(draft: Draft) -> str:
        existing = draft.get(slot)
        if delete:
            if not existing:
                raise NotFoundError("tag", name, (tag.slot.name for tag in draft.find("tag")))
            draft.remove(slot)
            return f"deleted the tag {name}, of version {existing.info['version']}"
        version = draft.base.version if at is None else resolve(draft.base, at)
        if existing and existing.info["version"] != version:
            raise InputError(
                f"{name} already names version {existing.info['version']}. Choose another name, "
                "or remove it first with --delete."
            )
        draft.put(Output(slot, str(version), info={"version": version}))
        return f"{name} names version {version}"

    return Report([catalog.commit("tag", {"name": name, "delete": delete}, change)])


def restore(catalog: Catalog, at: int | str) -> Report:
    """Commit a version that holds what an earlier one did. The versions between stay readable."""

    def change(draft: Draft) -> str:
        # Inside the commit, so that `gc` cannot take the files between the check and their use.
        old = catalog.version(resolve(draft.base, at))
        for slot in {*draft.outputs, *old.outputs}:
            if slot.kind not in HISTORY_KINDS:
                draft.set(slot, old.get(slot))
        if not (changes := draft.changes()):
            return f"the lake already holds what version {old.version} did"
        return f"version {draft.version} holds what version {old.version} did ({counted(len(changes), 'change')})"

    return Report([catalog.commit("restore", {"version": at}, change)])
