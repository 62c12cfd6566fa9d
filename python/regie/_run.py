"""`regie.run`."""

import contextlib
import datetime
import os
import sys
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from . import _default_output, _display, _rows, _toml
from ._binary import ask, failure
from ._columns import Columns
from ._errors import JobError, NotMet, Unfinished
from ._functions import Functions, Scores, Tools
from ._host import host
from ._options import flags
from ._placement import Placement
from ._results import Results
from ._worker.values import plain

FilePath = str | os.PathLike[str]

JOB_FILE, TASK_FILE, ROW_LIST = "job.toml", "rows.jsonl", "row-list.jsonl"
NOT_MET = 4
FINISHED = (0, 1, NOT_MET)
# With work left, or by a signal that did not come from here.
STOPPED = (3, 129, 130, 143)


def run(
    job: FilePath | Mapping[str, Any],
    rows: object,
    *,
    output: FilePath | None = None,
    tools: Tools = (),
    scores: Scores = (),
    progress: bool = True,
    agent: str | None = None,
    model: str | Mapping[str, str] | None = None,
    run_tools: bool = False,
    concurrency: int | None = None,
    budget: float | None = None,
    tier: Literal["standard", "flex", "batch"] | None = None,
    deadline: str | datetime.timedelta | None = None,
    cancel_batches: bool = False,
    limit: int | None = None,
    sample: int | None = None,
    seed: int | None = None,
    repeat: int | None = None,
    variants: str | Iterable[str] | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    require: str | Iterable[str] | None = None,
    cache: FilePath | None = None,
    dedupe: bool = False,
    retry: str | Iterable[str] | None = None,
    redo: str | None = None,
    redo_ids: FilePath | Iterable[str | int] | None = None,
    accept_changes: bool = False,
    write_off: bool = False,
    fresh: bool = False,
    store: FilePath | None = None,
    no_store: bool = False,
    cluster: str | None = None,
    encoding: str | None = None,
    columns: str | Iterable[str] | None = None,
    quoting: Literal["csv", "none"] | None = None,
    sheet: str | None = None,
) -> Results:
    """Runs a job over rows, or resumes where the same call stopped.

    The arguments from `agent` on are the options of `regie run`. An interrupt lets what is in flight finish, and is
    then raised. A run that stops with work left, as at its budget, warns with `Unfinished` and returns what has ended.

    Args:
        job: A job file, or its tables as a dict, whose paths start at the current folder.
        rows: A task file, dicts, or a pandas, polars or Arrow table.
        output: The results' file, with the store beside it. Default: the job's own in `.regie`, where only rows that
            are new or changed are paid for.
        tools: Functions, or a dict of them by name. They run in this process, several at a time.
        scores: Likewise. A function's parameters are named after fields of the result or columns of the row, and a
            lone parameter of another name gets the whole result. A dict may also hold expressions and tables.
        progress: Whether to show the progress, the warnings and the summary.
        model: For every agent, or by the agent's name.
        run_tools: Whether a rehearsal on a `sim/` model also runs the tools that have side effects.
        variants: Their names, or `"all"`.
        vary: The values of each key, as in `{"agents.clerk.temperature": [0, 1]}`.
        redo_ids: The ids, or a file of them.

    Raises:
        JobError: If the job, an option, a row or the store is bad. No model request was sent.
        NotMet: If every task has ended and a condition in `require` is false.
    """
    with tempfile.TemporaryDirectory(prefix="regie-") as temporary, contextlib.ExitStack() as stack:
        scratch = Path(temporary)
        functions = Functions(tools, scores, Columns((scratch / ROW_LIST).with_suffix(".columns")))
        if cluster and functions.tools:
            raise JobError(
                'a cluster\'s workers cannot call this process; declare the tool with `python = "FILE:NAME"`'
            )
        job_file, job_identity = _job_file(job, scratch)
        index = _rows.index_of(rows)
        task_file, rows_digest = _task_file(rows, scratch)
        follow_rows = output is None and not no_store
        if follow_rows:
            whole = _default_output.Identity(job_identity, agent, model, repeat, store)
            own = _without_judges(whole, job_file, functions)
            output = stack.enter_context(_default_output.reserve(own, whole, task_file, rows_digest))
        output_file = None if output is None else Path(output).absolute()
        is_lines = output_file is not None and output_file.suffix.lower() in (".jsonl", ".ndjson")
        lines = output_file if output_file and is_lines else scratch / "results.jsonl"
        store_file = None if no_store else Path(store or f"{output_file}.db").absolute()

        options = {
            **dict(output=output_file or lines, store=store, no_store=no_store, cluster=cluster),
            **dict(agent=agent, model=model, run_tools=run_tools, concurrency=concurrency, budget=budget),
            **dict(tier=tier, deadline=deadline, cancel_batches=cancel_batches),
            **dict(limit=limit, sample=sample, seed=seed, repeat=repeat),
            **dict(variants=variants, vary=_grid(vary), require=require, cache=cache, dedupe=dedupe),
            **dict(retry=retry, redo=redo, redo_ids=_id_file(redo_ids, scratch)),
            **dict(accept_changes=accept_changes, write_off=write_off, fresh=fresh),
            **dict(encoding=encoding, columns=columns, quoting=quoting, sheet=sheet),
        }
        overlay = {
            "tools": functions.tools,
            "scores": plain(functions.scores),
            "python": sys.executable,
            "folder": os.getcwd() if job_file.parent == scratch else None,
            "rows_folder": os.getcwd() if task_file.parent == scratch else None,
            "copy": str(lines) if output_file and not is_lines else None,
            "row_list": str(scratch / ROW_LIST),
            "follow_rows": follow_rows,
        }
        display = _display.for_caller() if progress else _display.Display()
        ending = host([*flags(options), "--", str(job_file), str(task_file)], overlay, functions, display)

        said = ending.said.replace(str(scratch / JOB_FILE), "the job").replace(str(scratch / TASK_FILE), "the rows")
        if ending.status not in FINISHED + STOPPED or not lines.exists() or not (scratch / ROW_LIST).exists():
            raise failure(ending.status, said)
        placement = Placement(lines, scratch / ROW_LIST)
        results = Results(placement, index, ending.status in FINISHED, output_file, store_file)
    if placement.displaced:
        message = (
            f"{placement.displaced:,} of the rows have no result, since the result kept at their position was made for"
            ' another row; run them with `redo="changed"`'
        )
        warnings.warn(message, stacklevel=2)
    if not results.finished:
        message = "the run stopped with work left; repeat the call to resume"
        warnings.warn(message if progress else f"{message}\n{said}", Unfinished, stacklevel=2)
    if ending.status == NOT_MET:
        raise NotMet("\n".join(line for line in said.splitlines() if line.startswith("Not met: ")), results)
    return results


def _job_file(job: FilePath | Mapping[str, Any], scratch: Path) -> tuple[Path, Any]:
    """The file, and what tells this job from another. A budget or a limit must not, or raising it would start over."""
    if not isinstance(job, Mapping):
        return Path(job), os.path.abspath(job)
    path = scratch / JOB_FILE
    path.write_text(_toml.dumps(job), encoding="utf-8")
    agents = job.get("agents")
    if not isinstance(agents, Mapping):
        return path, None
    deciding = ("model", "system", "system_file", "prompt", "prompt_file", "output_schema", "output_schema_file")
    tables = {name: table for name, table in agents.items() if isinstance(table, Mapping)}
    return path, {name: [table.get(key) for key in deciding] for name, table in tables.items()}


def _without_judges(whole: _default_output.Identity, job_file: Path, functions: Functions) -> _default_output.Identity:
    """Leaves out the agents that have no part in the answers, so that a change of them keeps the store."""
    job, model = whole.job, whole.model
    if isinstance(model, Mapping) or (isinstance(job, dict) and len(job) > 1):
        options = flags({"agent": whole.agent})
        try:
            working = ask("host-query", "agents", *options, "--", job_file, given=plain(functions.scores))["agents"]
        except JobError:
            # The run says what is wrong with the job.
            return whole
        if isinstance(job, dict):
            job = {name: table for name, table in job.items() if name in working}
        if isinstance(model, Mapping):
            model = {name: choice for name, choice in model.items() if name in working} or None
    return whole._replace(job=job, model=model)


def _task_file(rows: object, scratch: Path) -> tuple[Path, str | None]:
    """The file, and the digest of rows that came from memory."""
    if not isinstance(rows, (str, os.PathLike)):
        path = scratch / TASK_FILE
        return path, _rows.write(rows, path)
    if rows == "-":
        raise JobError("the rows cannot come from standard input; give a path, dicts or a table")
    return Path(rows), None


def _grid(vary: Mapping[str, Iterable[Any]] | None) -> dict[str, str]:
    """The values as TOML, which keeps a comma in a text from parting it."""
    grid = {}
    for key, values in (vary or {}).items():
        if isinstance(values, (str, Mapping)) or not isinstance(values, Iterable):
            raise JobError(f"`vary` needs a list of values for `{key}`")
        grid[key] = _toml.items(list(values), f"`vary` for `{key}`")
    return grid


def _id_file(ids: FilePath | Iterable[str | int] | None, scratch: Path) -> FilePath | None:
    if ids is None or isinstance(ids, (str, os.PathLike)):
        return ids
    path = scratch / "ids.txt"
    path.write_text("".join(f"{each}\n" for each in ids), encoding="utf-8")
    return path
