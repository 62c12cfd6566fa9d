"""Fails if a command, a flag or a route in released/ no longer holds."""

import argparse
import os
import sys
from pathlib import Path

import binary

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BINARY = Path(os.environ.get("REGIE_BIN", ROOT / "target/debug/regie")).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extend", action="store_true", help="if nothing is broken, add what is new to released/")
    args = parser.parse_args()

    current = {
        HERE / "released/commands.txt": set(binary.commands(BINARY)),
        HERE / "released/routes.txt": set(binary.routes(BINARY)),
    }

    broken: list[str] = []
    for path, lines in current.items():
        released = set(path.read_text().splitlines())
        print(f"{path.name}: {len(released)} lines released, {len(lines - released)} new")
        broken += sorted(released - lines)
    if broken:
        sys.exit("\n".join(["These are released, and are gone or have changed:", *broken]))
    if args.extend:
        for path, lines in current.items():
            path.write_text("".join(f"{line}\n" for line in sorted(lines)))


if __name__ == "__main__":
    main()
