"""Tables about public archives."""

from spikelake.catalog.schema.definition import Table

TABLES = {
    "datasets": Table(
        "a data set that was pulled from an archive",
        """
        dataset   VARCHAR  Its name in `sessions`
        source    VARCHAR  The archive, as `pull` names it
        origin    VARCHAR  The address or folder that it was last pulled from
        version   VARCHAR  The releases that its sessions are from, where the archive has any
        terms     VARCHAR  The licence or terms of use
        citation  VARCHAR  What to cite
        """,
    ),
    "archive_sessions": Table(
        "a pulled session, as the last pull of its data set left it",
        """
        session_id  VARCHAR  The session
        asset       VARCHAR  Its id or path in the archive
        version     VARCHAR  The release in which a pull last found it
        terms       VARCHAR  That release's licence or terms of use
        citation    VARCHAR  What to cite for that release
        """,
    ),
}
