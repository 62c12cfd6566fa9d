"""Installs Regie in a new environment outside the checkout, and runs the starter job as a command and from Python.

python python/smoke.py target/wheels/regie-*.whl
python python/smoke.py git+file://$PWD
python python/smoke.py --binary target/dist/regie
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

TIMEOUT_SECONDS = 120
BUILD_TIMEOUT_SECONDS = 3600
FROM_PYTHON = """
import importlib.resources, regie
from weather import get_weather

assert importlib.resources.files("regie").joinpath("py.typed").is_file()
regie.run("job.toml", "tasks.csv", output="package.jsonl")
regie.run("job.toml", [{"city": "Bonn", "occasion": "a walk"}], tools=[get_weather], output="function.jsonl")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", help="a wheel, or a URL that pip takes")
    parser.add_argument("--binary", action="store_true", help="the source is a plain binary, and nothing is installed")
    args = parser.parse_args()
    source = os.path.abspath(args.source) if os.path.exists(args.source) else args.source

    with tempfile.TemporaryDirectory(prefix="regie-smoke-") as temporary:
        folder = Path(temporary)
        venv.create(folder / "venv", with_pip=not args.binary, symlinks=sys.platform != "win32")
        scripts = folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
        # Nothing else is on PATH, so Rust is not.
        env = {name: os.environ[name] for name in ("SYSTEMROOT", "TEMP", "TMP", "TMPDIR") if name in os.environ}
        env.update(PATH=str(scripts), VIRTUAL_ENV=str(folder / "venv"))

        def run(*command: str | Path) -> None:
            subprocess.run(command, cwd=folder, env=env, check=True, timeout=TIMEOUT_SECONDS)

        install = [str(scripts / "python"), "-m", "pip", "install", "-q", source]
        if source.endswith(".whl"):
            run(*install, "--no-index")
        elif not args.binary:
            subprocess.run(install, cwd=folder, check=True, timeout=BUILD_TIMEOUT_SECONDS)

        regie = source if args.binary else scripts / "regie"
        run(regie, "init")
        run(regie, "run", "job.toml", "tasks.csv", "-o", "command.jsonl")
        require_working(folder / "command.jsonl")
        if not args.binary:
            run(scripts / "python", "-m", "regie", "--version")
            run(scripts / "python", "-c", FROM_PYTHON)
            require_working(folder / "package.jsonl")
            require_working(folder / "function.jsonl")
    print(f"{args.source} works")


def require_working(output: Path) -> None:
    results = [json.loads(line) for line in output.read_bytes().splitlines()]
    works = [each["status"] == "completed" and each["tool_calls"] and not each["tool_errors"] for each in results]
    if not works or not all(works):
        sys.exit(f"{output.name}: a task failed, made no call, or made one that failed: {results}")


if __name__ == "__main__":
    main()
