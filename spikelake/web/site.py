"""The site's addresses."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from spikelake.errors import InputError, LakeError, NotFoundError, SpikelakeError
from spikelake.lake import Lake
from spikelake.steps.step import explain
from spikelake.web.access import Access
from spikelake.web.edition import Edition, Editions
from spikelake.web.pages import editor, manifold, model, overview, unit, unit_figures, units
from spikelake.web.queries import Limits, Queries
from spikelake.web.rendering import render

router = APIRouter()


class SqlRequest(BaseModel, extra="forbid"):
    sql: str
    at: int | str | None = None
    format: Literal["json", "csv"] = "json"


def create_site(lake: Lake, access: Access, limits: Limits) -> FastAPI:
    editions, queries = Editions(lake), Queries(lake.path, limits)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await queries.close()

    # FastAPI's own pages of documentation load their scripts from another site.
    site = FastAPI(lifespan=lifespan, openapi_url=None)
    site.state.editions, site.state.queries = editions, queries
    site.middleware("http")(access)
    site.mount("/static", StaticFiles(packages=[("spikelake.web", "static")]))
    site.include_router(router)
    for kind in (SpikelakeError, RequestValidationError, HTTPException):
        site.add_exception_handler(kind, _explain)
    return site


def _edition(request: Request) -> Edition:
    return request.app.state.editions.current()


def _queries(request: Request) -> Queries:
    return request.app.state.queries


Current = Annotated[Edition, Depends(_edition)]
Workers = Annotated[Queries, Depends(_queries)]
Selection = Annotated[units.Selection, Query()]


def _page(template: str, edition: Edition, values: dict[str, Any], status: int = 200) -> Response:
    return HTMLResponse(render(template, version=edition.version, **values), status)


@router.get("/")
def overview_page(edition: Current) -> Response:
    return _page("overview", edition, overview.page(edition))


@router.get("/units")
def units_page(edition: Current, selection: Selection) -> Response:
    return _page("units", edition, units.page(edition, selection))


@router.get("/units.csv")
def units_file(edition: Current, selection: Selection) -> Response:
    lines = units.download(edition, selection)
    return StreamingResponse(lines, media_type="text/csv", headers=_attachment("units.csv"))


@router.get("/unit")
def unit_page(edition: Current, id: str, stimulus: str = "", by: str = "") -> Response:
    return _page("unit", edition, unit.page(edition, id, stimulus, by))


@router.get("/unit.png")
def unit_figure(
    edition: Current, id: str, figure: str, stimulus: str = "", by: str = ""
) -> Response:
    picture = unit_figures.picture(edition, id, figure, stimulus, by)
    return Response(picture, media_type="image/png")


@router.get("/models")
def models_page(edition: Current) -> Response:
    return _page("models", edition, {"models": overview.models(edition)})


@router.get("/model")
def model_page(edition: Current, choice: Annotated[manifold.Choice, Query()]) -> Response:
    values = model.page(edition, choice.name)
    return _page("model", edition, {**values, "map": manifold.clickable_map(edition, choice)})


@router.get("/model.png")
def model_figure(edition: Current, name: str, figure: str) -> Response:
    return Response(model.picture(edition, name, figure), media_type="image/png")


@router.get("/sql")
async def sql_page(edition: Current, queries: Workers, sql: str = "", at: str = "") -> Response:
    async def outcome() -> dict[str, Any]:
        if not sql.strip():
            return {}
        try:
            return {
                "result": await queries.run(sql, _version(at, edition), "cells", editor.ROWS_SHOWN)
            }
        except InputError as error:
            return {"error": str(error)}  # A mistake in the editor is an ordinary page.

    beside, found = await asyncio.gather(run_in_threadpool(editor.page, edition), outcome())
    values = {"sql": sql, "at": at, "limits": queries.limits, "result": None, "error": ""}
    return _page("sql", edition, values | beside | found)


@router.get("/sql.csv")
async def sql_file(edition: Current, queries: Workers, sql: str, at: str = "") -> Response:
    return await _answer(edition, queries, SqlRequest(sql=sql, at=at, format="csv"))


@router.post("/api/sql")
async def sql_answer(edition: Current, queries: Workers, request: Request) -> Response:
    try:  # Whatever its Content-Type, so that a plain `curl -d` works.
        asked = SqlRequest.model_validate_json(await request.body())
    except ValidationError as error:
        raise InputError(f'{explain(error)} Send JSON such as {{"sql": "SELECT 1"}}.') from None
    return await _answer(edition, queries, asked)


async def _answer(edition: Edition, queries: Queries, asked: SqlRequest) -> Response:
    reply = await queries.run(asked.sql, _version(asked.at, edition), asked.format)
    if reply["truncated"]:  # A program would take a part for the whole.
        raise InputError(
            f"The result has more than the limit of {queries.limits.rows:,} rows. "
            "Narrow it, page it with LIMIT and OFFSET, or use `spikelake sql --output`."
        )
    if asked.format == "json":
        head = json.dumps({name: reply[name] for name in ("version", "columns")})
        return Response(f'{head[:-1]}, "rows": {reply["body"]}}}', media_type="application/json")
    headers = _attachment(f"query-version-{reply['version']}.csv")
    return Response(reply["body"], media_type="text/csv", headers=headers)


@router.get("/health")
def health(edition: Current) -> dict[str, Any]:
    return {"status": "ok", "version": edition.version}


def _version(at: int | str | None, edition: Edition) -> int | str:
    return edition.version if at is None or at == "" else at


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def _explain(request: Request, error: Exception) -> Response:
    status = (
        503 if isinstance(error, LakeError) else 404 if isinstance(error, NotFoundError) else 400
    )
    message = str(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, f"{error.detail}."
    elif isinstance(error, RequestValidationError):
        message = "; ".join(f"{found['loc'][-1]}: {found['msg']}" for found in error.errors())
    if request.url.path == "/health" and status == 503:  # It needs no token, so it names no path.
        message = "The lake cannot be read."
    if request.url.path.startswith(("/api/", "/health")):
        return JSONResponse({"error": message}, status)
    return HTMLResponse(render("error", version=None, message=message), status)
