"""The memory that a very long Parquet file and a folder of large images take. Needs pyarrow, and 5 GB of disk."""

import importlib
import multiprocessing
import random
import struct
import zlib
from pathlib import Path

from harness import HOST, INPUT_PRICE, OUTPUT_PRICE, Bench, Process, figure, options, require

ROWS_TARGET_MIB, IMAGES_TARGET_MIB = 200, 400
# Of a grey image that does not compress: 1 MB.
SIDE = 1000
IMAGE_CONCURRENCY = 64


def write_job(bench: Bench, concurrency: int, agent: str) -> None:
    bench.job.write_text(f"""
[job]
concurrency = {concurrency}

[agents.clerk]
model = "bench/demo"
max_output_tokens = 256
{agent}

[providers.bench]
base_url = "http://{HOST}:{bench.sim_port}/v1"

[models."bench/demo"]
price = {{ input = {INPUT_PRICE}, output = {OUTPUT_PRICE} }}
""")


def write_parquet(path: Path, rows: int) -> None:
    """As one row group, so that a reader cannot stay small by holding one group at a time."""
    # Imported here, so that only the child process that runs this grows by it.
    arrow, parquet = importlib.import_module("pyarrow"), importlib.import_module("pyarrow.parquet")
    columns = {
        "id": range(rows),
        "ticket": [f"Order {number} has not arrived." for number in range(rows)],
        "amount": [number / 4 for number in range(rows)],
    }
    parquet.write_table(arrow.table(columns), path, row_group_size=rows)


def chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def write_images(folder: Path, count: int) -> None:
    """Each has its own comment, since equal files would be stored once."""
    noise = random.Random(0)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", SIDE, SIDE, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + noise.randbytes(SIDE) for _ in range(SIDE))))
    folder.mkdir()
    for number in range(count):
        comment = chunk(b"tEXt", b"Comment\0%d" % number)
        (folder / f"{number:06}.png").write_bytes(
            b"\x89PNG\r\n\x1a\n" + header + comment + pixels + chunk(b"IEND", b"")
        )


def show(name: str, bench: Bench, run: Process, target_mib: int) -> None:
    figure(f"{name}: time", f"{run.seconds:.1f} s")
    figure(f"{name}: CPU time", f"{run.cpu_seconds:.1f} s")
    figure(f"{name}: store", f"{Path(f'{bench.output}.db').stat().st_size / 2**20:,.0f} MiB")
    figure(f"{name}: peak RSS", f"{run.peak_mib:.0f} MiB", f"< {target_mib} MiB", run.peak_mib < target_mib)


def measure_rows(binary: Path, rows: int) -> None:
    with Bench(binary, 0, "--latency 0ms --turns 1") as bench:
        bench.rows, bench.tasks = bench.folder / "in.parquet", rows
        writer = multiprocessing.Process(target=write_parquet, args=(bench.rows, rows))
        writer.start()
        writer.join()
        require(writer.exitcode == 0, "the Parquet file was not written")
        write_job(bench, concurrency=256, agent='prompt = "{{ ticket }} It cost {{ amount }}."')
        run = bench.run().wait(0)
        bench.require_all_completed()
        show(f"{rows:,} Parquet rows", bench, run, ROWS_TARGET_MIB)


def measure_images(binary: Path, images: int) -> None:
    # Slow enough for every live task to have its request in flight.
    with Bench(binary, 0, "--latency 1s --turns 1") as bench:
        bench.rows = bench.folder / "images"
        write_images(bench.rows, images)
        write_job(bench, IMAGE_CONCURRENCY, agent='prompt = "Describe it."\nattach = ["{{ path }}"]')
        run = bench.run().wait(0)
        completed = sum(result["status"] == "completed" for result in bench.results())
        require(completed == images, f"{completed} tasks completed for {images} images")
        stats = bench.stats()
        require(stats.input_tokens > images * 500, "the model was billed too little to have been sent the images")
        figure(f"{images:,} images of 1 MB: most in flight", str(stats.peak_in_flight))
        show(f"{images:,} images of 1 MB", bench, run, IMAGES_TARGET_MIB)


def main() -> None:
    parser = options(__doc__, tasks=1_000_000)
    parser.add_argument("--images", type=int, default=2000, help="default: %(default)s")
    args = parser.parse_args()
    if args.images:
        measure_images(args.bin, args.images)
    if args.tasks:
        measure_rows(args.bin, args.tasks)


if __name__ == "__main__":
    main()
