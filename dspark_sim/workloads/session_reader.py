"""Reading recorded sessions from a file or a folder, and describing them."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dspark_sim.errors import InputError
from dspark_sim.files.disk import sha256
from dspark_sim.files.document import Document
from dspark_sim.limits import MAX_PAUSE_S, MAX_REQUESTS
from dspark_sim.workloads.log import NS_PER_S, BlockHashes
from dspark_sim.workloads.log_file import LogFile, SessionFile
from dspark_sim.workloads.log_formats import DELAY, ReadOptions, SessionTraceError, session_format
from dspark_sim.workloads.log_reader import read_log
from dspark_sim.workloads.session_formats import (
    NegativePauseError,
    Reading,
    SessionPart,
    read_table,
    read_weka,
)
from dspark_sim.workloads.sessions import SessionLog

_DATA_FILE = re.compile(
    r"[^.].*\.(json|jsonl|ndjson|csv|tsv|parquet)(\.(gz|bz2|xz|zst))?", re.IGNORECASE
)
_NOT_DATA = re.compile(r"\.|readme|licen[cs]e", re.IGNORECASE)


class SessionOptions(ReadOptions):
    max_think_s: Annotated[float, Field(ge=0, le=MAX_PAUSE_S)] | None = None
    """Longer pauses are cut to this, such as those of a user who left for the night."""


def session_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(own for own in path.iterdir() if _DATA_FILE.fullmatch(own.name))
    if not files:
        raise InputError(f"{path}: holds no JSON, CSV or Parquet file. Name the folder that does.")
    return files


def _left_out(folder: Path) -> set[str]:
    names = {own.name for own in folder.iterdir() if not _NOT_DATA.match(own.name)}
    return names - {own.name for own in session_files(folder)}


def digest_of(path: Path) -> str:
    if not path.is_dir():
        return sha256(path)
    return hashlib.sha256("".join(map(sha256, session_files(path))).encode()).hexdigest()


def read_sessions(path: Path, options: SessionOptions) -> SessionFile:
    reading, parts = Reading(options), list[SessionPart]()
    for file in session_files(path):
        read = read_weka if session_format(file) == "WEKA" else read_table
        parts += read(file, reading)
        if len(reading.block_tokens) > 1:
            raise InputError(
                f"{file}: its block hashes differ in size from those before it, or only some "
                "sessions have them. Keep one kind in a folder."
            )
        if reading.rows > MAX_REQUESTS:
            cause = f"has over {MAX_REQUESTS:,} calls, which is the limit. Keep a part of it."
            raise InputError(f"{path}: {cause}")
    log = _joined(parts, reading.block_tokens.pop())
    if options.max_think_s is not None:
        log = replace(log, pause_ns=log.pause_ns.clip(max=round(options.max_think_s * NS_PER_S)))
    texts = [text.replace("{}", f"{n:,}", 1) for text, n in reading.read_warnings.items() if n]
    if path.is_dir() and (others := sorted(_left_out(path))):
        texts.append(
            f"is a folder with entries that are not read: {len(others):,}, such as '{others[0]}'."
        )
    return SessionFile(
        log,
        " and ".join(sorted(reading.formats)),
        time_unit=None,
        rows=reading.rows,
        skipped=dict(+reading.skipped),
        out_of_order=0,
        has_hashes=log.hashes is not None,
        models=(),
        read_warnings=tuple(texts),
    )


def read_any(path: Path, settings: Document) -> list[LogFile]:
    """As arrivals, as sessions, or both if the file can be either."""
    options = settings.validate(SessionOptions)
    columns = options.columns
    if path.is_dir() or columns.session or columns.think_s or options.max_think_s is not None:
        return [read_sessions(path, options)]
    try:
        file = read_log(path, options, times="optional")
    except SessionTraceError:
        return [read_sessions(path, options)]
    except InputError as error:  # times that are missing or have no unit may not matter to sessions
        if isinstance(sessions := _as_sessions(path, options), InputError):
            raise (sessions if isinstance(sessions, NegativePauseError) else error) from None
        return [sessions]
    if file.session_column is None:
        return [file]
    if not isinstance(sessions := _as_sessions(path, options), InputError):
        return [file, sessions]
    if isinstance(sessions, NegativePauseError) and sessions.column != DELAY:
        raise sessions  # in a log of arrivals, only a `delay` may be something else
    warning = f"has a column of sessions, but cannot be read as sessions. {sessions}"
    return [replace(file, read_warnings=(*file.read_warnings, warning))]


def _as_sessions(path: Path, options: SessionOptions) -> SessionFile | InputError:
    try:
        return read_sessions(path, options)
    except InputError as error:
        return error


def _joined(parts: list[SessionPart], block_tokens: int | None) -> SessionLog:
    def column(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(part, name) for part in parts])

    hashes = None
    if block_tokens:
        blocks = column("blocks")
        first, is_continued = np.cumsum(blocks) - blocks, column("is_continued")
        hashes = BlockHashes(column("prefixes"), first, blocks, is_continued, block_tokens)
    return SessionLog(
        None,
        column("input_tokens").astype(np.int32),
        column("output_tokens").astype(np.int32),
        hashes,
        bounds=np.cumsum(np.append(0, column("sizes"))),
        waits_for=column("waits_for"),
        pause_ns=np.rint(column("pause_s") * NS_PER_S).astype(np.int64),
        shared_tokens=column("shared_tokens"),
    )
