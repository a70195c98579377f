"""Tables about public archives."""

from spikelake.catalog.schema.definition import Table

TABLES = {
    "datasets": Table(
        "a data set that was pulled from an archive",
        """
        dataset   VARCHAR  Its name in `sessions`
        source    VARCHAR  The archive, as `pull` names it
        origin    VARCHAR  The address or folder that it was last pulled from
        version   VARCHAR  The release, where the archive has any
        terms     VARCHAR  The licence or terms of use
        citation  VARCHAR  What to cite
        """,
    ),
}
