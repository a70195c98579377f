"""The process that runs other people's SQL, so that the server can kill it.

It reads a request from each line of its input, and answers with a line. Both are JSON.
"""

import io
import json
import os
import re
import signal
import sys
import threading
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

from duckdb import DuckDBPyRelation

from spikelake.errors import InputError, SpikelakeError
from spikelake.lake import Lake
from spikelake.sources.exports.query import write_result
from spikelake.web.allow_list import checked_query

LARGEST_ANSWER = 64 << 20
# DuckDB counts only its own buffers, so it gets a part of what the whole process may use.
DUCKDB_SHARE = 0.6
LONGEST_CELL = 2000
GRACE_SECONDS = 10
NUMERIC = re.compile(r"\w*int(eger)?|float|double|decimal")


def answer(lake: Lake, request: Mapping[str, Any]) -> dict[str, Any]:
    """Run a query on a connection of its own, which can reach only the views that it names."""
    database, most = lake.database(), request["rows"]
    if database.snapshot.version != request["at"]:
        database = Lake(lake.path, at=request["at"]).database()
    with database.connection as connection:
        text = checked_query(connection, request["sql"], database.names)
        connection.execute(f"SET memory_limit = '{int(request['memory'] * DUCKDB_SHARE)}B'")
        database.lock_down(text)
        with database.query(text) as result:
            assert result is not None
            kept = result.limit(most + 1).materialize()
            return {
                "version": database.snapshot.version,
                "columns": kept.columns,
                "numeric": [bool(NUMERIC.fullmatch(kind.id)) for kind in result.types],
                "truncated": len(kept) > most,
                "body": _body(kept.limit(most), request["format"]),
            }


def _body(result: DuckDBPyRelation, form: Any) -> Any:
    if form == "cells":
        cells = (f"left(#{n + 1}::VARCHAR, {LONGEST_CELL})" for n in range(len(result.columns)))
        return result.project(", ".join(cells)).fetchall()
    with redirect_stdout(io.StringIO()) as stream:
        write_result(result, form, None)
    return stream.getvalue()


def _reply(lake: Lake, request: Mapping[str, Any]) -> str:
    try:
        line = json.dumps(answer(lake, request))
        if len(line) > LARGEST_ANSWER:
            raise InputError(f"The result is over {LARGEST_ANSWER >> 20} MB. Ask for less of it.")
    except SpikelakeError as error:
        return json.dumps({"error": str(error)})
    return line


def main(lake: Lake) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server ends its workers itself.
    print("ready", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        # If the server dies, nobody else will stop a query that never ends.
        last_resort = threading.Timer(request["seconds"] + GRACE_SECONDS, os._exit, [1])
        last_resort.daemon = True
        last_resort.start()
        print(_reply(lake, request), flush=True)
        last_resort.cancel()


if __name__ == "__main__":
    main(Lake(sys.argv[1]))
