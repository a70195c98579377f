"""Which of other people's queries may run.

A statement's type does not tell: `WITH w AS (COPY ... TO ...) FROM w` is a SELECT, and overwrites
any file that the connection may read. So every node of the parse tree must be of a known kind.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb

from spikelake.catalog.sql import without_ending
from spikelake.errors import InputError, NotFoundError

QUERIES = {"SELECT_NODE", "SET_OPERATION_NODE", "CTE_NODE", "RECURSIVE_CTE_NODE"}
SOURCES = {"BASE_TABLE", "TABLE_FUNCTION", "JOIN", "SUBQUERY", "EXPRESSION_LIST", "EMPTY"}
SOURCES |= {"PIVOT", "SHOW_REF"}
TABLE_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "unnest")
SCHEMA_TABLES = (["information_schema", "tables"], ["information_schema", "columns"])
# These read the server's state, change it, or plan SQL that this check cannot see.
REFUSED_FUNCTIONS = {"current_setting", "getenv", "json_serialize_plan", "setseed", "write_log"}
ONLY_QUERIES = "The lake is read-only here: send one SELECT, DESCRIBE or SUMMARIZE."


def checked_query(connection: duckdb.DuckDBPyConnection, text: str, tables: Sequence[str]) -> str:
    """Return the text to run, if it is one query that reads only `tables`."""
    if re.search("[\0\ud800-\udfff]", text):  # A parser might stop there, and miss the rest.
        raise InputError("The query holds a character that is not text.")
    text = without_ending(text)
    try:
        [(serialized,)] = connection.execute("SELECT json_serialize_sql(?)", [text]).fetchall()
        tree = json.loads(serialized)
    except RecursionError:
        raise InputError("The query is nested too deeply.") from None
    except duckdb.Error as error:
        raise InputError(str(error)) from None
    if tree["error"] and tree["error_type"] == "parser":
        raise InputError(f"Parser Error: {tree['error_message']}")
    if tree["error"] or len(tree["statements"]) != 1:
        advice = " A PIVOT must list its values, with IN." if "pivot" in text.lower() else ""
        raise InputError(ONLY_QUERIES + advice)
    nodes = list(_nodes(tree["statements"]))
    own = {cte["key"].lower() for node in nodes for cte in node.get("cte_map", {}).get("map", ())}
    if own:  # Outside a CTE's scope, its name could mean one of DuckDB's views of the server.
        views = connection.execute("SELECT lower(view_name) FROM duckdb_views()").fetchall()
        own -= {name for (name,) in views}
    for node in nodes:
        if "class" in node:
            _check_expression(node)
        elif "cte_map" in node or str(node.get("type")).endswith("_NODE"):
            if node["type"] not in QUERIES:
                raise InputError(ONLY_QUERIES)
        elif "query_location" in node:
            _check_source(node, tables, own)
    return text


def _check_expression(node: dict[str, Any]) -> None:
    if (name := node.get("function_name", "").lower()) in REFUSED_FUNCTIONS:
        raise InputError(f"{name}() is not available here.")


def _check_source(node: dict[str, Any], tables: Sequence[str], own: set[str]) -> None:
    if node["type"] not in SOURCES:
        raise InputError(ONLY_QUERIES)
    if node["type"] == "TABLE_FUNCTION":
        name = node["function"].get("function_name", "").lower()
        if name not in TABLE_FUNCTIONS:
            raise InputError(
                f"{name}() is not available here. A query may read the lake's tables, and "
                f"{', '.join(TABLE_FUNCTIONS)}."
            )
    if node["type"] == "BASE_TABLE":
        path = [part.lower() for part in node["qualified_name"]["path"]]
        name = ".".join(path).removeprefix("main.")
        # DuckDB takes an unknown name with a dot for a file, so a CTE cannot vouch for one.
        if not (name in tables or path in SCHEMA_TABLES or (name in own and "." not in name)):
            raise NotFoundError("table", name, tables)


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
            waiting += item.values()
        elif isinstance(item, list):
            waiting += item
