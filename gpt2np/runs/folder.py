"""Run folders on disk. run.json says "complete" only once every other file is whole."""

import csv
import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gpt2np.errors import InputError
from gpt2np.folders import claim_folder, replace_when_free
from gpt2np.run_files import INFO as INFO
from gpt2np.run_files import listed_files, require_unchanged
from gpt2np.runs import migration
from gpt2np.runs.data import PromptRows, Record, ResultData
from gpt2np.runs.table import read_table

FORMAT = 3
KNOCKOUT_FILE = "knockout.txt"
STANDARD_FILES = (
    "summary.json",
    "prompts.jsonl",
    "references.jsonl",
    "tokens.json",
    "means.npz",
    "circuit.txt",
)
# What records of the wrong shape raise when they are used.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


def numbered(name: str, number: int) -> str:
    """For an audit's files of prompts, counted from 0: prompts.jsonl, prompts-2.jsonl and so on."""
    return name.replace(".", f"-{number + 1}.") if number else name


def write_whole(path: Path, parts: Iterable[str | bytes]) -> str:
    """Write under another name and then rename, so that a file is whole or absent. Returns its SHA-256."""
    digest, partial = hashlib.sha256(), path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            for part in parts:
                content = part.encode() if isinstance(part, str) else part
                digest.update(content)
                file.write(content)
        replace_when_free(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    return digest.hexdigest()


def _json(content: Any) -> list[str]:
    return [json.dumps(content, indent=1, allow_nan=False), "\n"]


def json_lines(records: Iterable[Record]) -> Iterable[str]:
    return (json.dumps(record) + "\n" for record in records)


def write_info(folder: Path, info: Record) -> None:
    write_whole(folder / INFO, _json(info))


def begin_folder(path: str | os.PathLike[str], info: Record) -> Path:
    folder = claim_folder(path, INFO)
    write_info(folder, info)
    return folder


def finish_folder(result: ResultData, folder: Path) -> None:
    contents: dict[str, Iterable[str | bytes]] = {
        f"{name}.csv": table.lines() for name, table in result.tables.items()
    }
    for number, on_file in enumerate([result, *result.on_other_prompts()]):
        contents[numbered("scores.csv", number)] = on_file.scores.lines()
        contents[numbered("prompts.jsonl", number)] = json_lines(on_file.prompts)
        if on_file.references:
            contents[numbered("references.jsonl", number)] = json_lines(on_file.references)
    contents["tokens.json"], contents["summary.json"] = _json(result.tokens), _json(result.summary)
    if result.circuit is not None:
        contents["circuit.txt"] = [result.circuit]
    contents |= {name: [text] for name, text in result.extras.items()}
    if result.means:
        arrays = io.BytesIO()
        np.savez(arrays, **result.means)  # type: ignore[arg-type]  # allow_pickle came only in NumPy 2.2
        contents["means.npz"] = [arrays.getvalue()]
    result.info["tables"] = list(result.tables)
    result.info["files"] = {name: write_whole(folder / name, parts) for name, parts in contents.items()}
    write_info(folder, result.info)
    result.folder = folder


def _read_json(path: Path) -> Record:
    content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise ValueError("it is not a JSON object")
    return content


def _read_lines(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _read_means(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        # Format 1, when written under NumPy 2.0 or 2.1, holds that argument of savez as an array.
        return {site: arrays[site] for site in arrays if site != "allow_pickle"}


def require_run_folder(path: str | os.PathLike[str]) -> Path:
    folder = Path(path).expanduser()
    if not any(os.path.isfile(folder / name) for name in (INFO, "scores.csv")):
        raise InputError(f"{folder} is not a run folder: it has no {INFO}")
    return folder


def read_folder(path: str | os.PathLike[str], compare_hashes: bool = True) -> ResultData:
    """Only `check` leaves the hashes aside, so that it can go on to name the rows that are wrong."""
    folder = require_run_folder(path)

    def read(name: str, reader: Any, *arguments: Any) -> Any:
        try:
            return reader(folder / name, *arguments)
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}") from None
        except (ValueError, TypeError, EOFError, RecursionError, csv.Error, zipfile.BadZipFile) as error:
            raise InputError(f"{name} is cut short or malformed: {error}") from None

    info = read(INFO, _read_json)
    if (written_as := info.get("format")) not in (1, 2, FORMAT):
        raise InputError(f"the run has format {written_as!r}; this gpt2np reads formats 1 to {FORMAT}")
    files = listed_files(folder, info)
    if compare_hashes:
        require_unchanged(folder, files)
    if written_as == 1:
        migration.upgrade_info(info)
    summary = read("summary.json", _read_json)
    prompts = read("prompts.jsonl", _read_lines)
    if len(prompts) != summary.get("prompts"):
        raise InputError(
            f"prompts.jsonl has {len(prompts)} prompts, but the summary {summary.get('prompts')}"
        )
    tables = info.get("tables")
    if not isinstance(tables, list) or "scores" not in tables:
        raise InputError(f"{INFO} has lost its list of tables")
    if any(Path(name).name != name for name in map(str, tables)):
        raise InputError(f"{INFO} lists a file outside the folder")
    known = {*STANDARD_FILES, *(f"{name}.csv" for name in tables)}
    other_prompts = []
    for number in range(1, 1 + len(summary.get("files", ()))):
        its_prompts, references, scores = names = [
            numbered(name, number) for name in ("prompts.jsonl", "references.jsonl", "scores.csv")
        ]
        known.update(names)
        records = read(its_prompts, _read_lines)
        pool = read(references, _read_lines) if references in files else []
        other_prompts.append(PromptRows(records, pool, read(scores, read_table, len(records))))
    result = ResultData(
        info=info,
        summary=summary,
        prompts=prompts,
        references=read("references.jsonl", _read_lines) if "references.jsonl" in files else [],
        tokens=read("tokens.json", lambda path: {int(key): text for key, text in _read_json(path).items()}),
        tables={name: read(f"{name}.csv", read_table, len(prompts)) for name in tables},
        means=read("means.npz", _read_means) if "means.npz" in files else {},
        circuit=read("circuit.txt", Path.read_text, "utf-8") if "circuit.txt" in files else None,
        extras={name: read(name, Path.read_text, "utf-8") for name in files if name not in known},
        other_prompts=other_prompts,
        folder=folder,
    )
    if written_as != FORMAT:
        try:
            migration.upgrade(result, written_as)
            info["format"] = FORMAT
        except MALFORMED as error:
            raise InputError(
                f"the records of this format-{written_as} run are malformed ({error!r})"
            ) from None
    return result
