"""Fails if the Rust API, a command, a flag or a route in released/ no longer holds."""

import argparse
import json
import os
import sys
import tomllib
from pathlib import Path

import api
import binary
import listing

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BINARY = Path(os.environ.get("REGIE_BIN", ROOT / "target/debug/regie")).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rustdoc", type=Path, default=ROOT / "target/doc/regie.json", help="made by .ci/run")
    parser.add_argument("--manifest", type=Path, default=ROOT / "Cargo.toml")
    parser.add_argument("--extend", action="store_true", help="if nothing is broken, add what is new to released/")
    args = parser.parse_args()

    try:
        crate = api.Api(json.loads(args.rustdoc.read_text()), listing.read(HERE / "released/api.txt"))
    except api.UnknownFormat as error:
        sys.exit(str(error))
    current = {
        HERE / "released/api.txt": [*crate.lines(), *api.features(tomllib.loads(args.manifest.read_text()))],
        HERE / "released/commands.txt": list(binary.commands(BINARY)),
        HERE / "released/routes.txt": list(binary.routes(BINARY)),
    }

    broken: list[str] = []
    for path, lines in current.items():
        released = listing.read(path)
        new = {line.text for line in lines} - released
        print(f"{path.name}: {len(released)} lines released, {len(new)} new")
        broken += listing.breakages(released, lines)
    if broken:
        sys.exit("\n".join(["This breaks what is released:", *broken]))
    if args.extend:
        for path, lines in current.items():
            listing.write(path, lines)


if __name__ == "__main__":
    main()
