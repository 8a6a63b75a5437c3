"""Checking and reading a table in each format, beside pandas and, if it is named, an earlier checkout."""

import datetime
import random
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pandas as pd
from harness import arguments, print_machine, print_table, short_texts

ROWS, WORKBOOK_ROWS, STYLED_ROWS, REPEATS = 300_000, 50_000, 1_000_000, 5
TIMED = """
import time
{setup}
started = time.perf_counter()
{work}
print(time.perf_counter() - started)
"""
SETUP = """
from pathlib import Path
import embedpipe.tables.workbook
from embedpipe.reporting import Reporter
from embedpipe.tables.reading import open_table
from embedpipe.tables.table import ReadOptions, cells
"""
READ = """
table = open_table(Path({path!r}), "file", ReadOptions(), ["text", "label"], Reporter())
for chunk in table.chunks():
    [cells(chunk.column(name)) for name in ("text", "label")]
"""
DRY_RUN = """
words = ["train", {path!r}, "--text", "text", "--label", "price", "--extra", "day", "--extra", "amount"]
assert CliRunner().invoke(build_app(), [*words, "--dry-run"]).exit_code == 0
"""
PANDAS = {
    "csv": "read_csv({!r})",
    "jsonl": "read_json({!r}, lines=True)",
    "json": "read_json({!r})",
    "parquet": "read_parquet({!r})",
    "xlsx": "read_excel({!r}, engine='openpyxl')",
}


def seconds(*runs: tuple[str, str, Path] | None) -> list[float | None]:
    """For each set-up, work and checkout, the best of a few turns. None, if it fails."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(REPEATS):
        for run, own in zip(runs, times, strict=True):
            if run and sum(own) < 20:
                command = [sys.executable, "-c", TIMED.format(setup=run[0], work=run[1])]
                done = subprocess.run(command, cwd=run[2], capture_output=True, text=True)
                own += [] if done.returncode else [float(done.stdout)]
    return [min(own, default=None) for own in times]


def write_files(data: Path, work: Path) -> dict[str, Path]:
    chance, texts, first_day = random.Random(0), short_texts(data), datetime.date(2020, 1, 1)
    frame = pd.DataFrame(
        {
            "text": chance.choices(texts, k=ROWS),
            "label": chance.choices(["billing", "login", "shipping"], k=ROWS),
            "price": [round(chance.uniform(1, 5000), 2) for _ in range(ROWS)],
            "amount": [f"${chance.uniform(1, 5000):,.2f}" for _ in range(ROWS)],
            "day": [
                f"{first_day + datetime.timedelta(chance.randrange(1500)):%d/%m/%Y}" for _ in range(ROWS)
            ],
        }
    )
    frame.to_csv(work / "rows.csv", index=False)
    frame.to_json(work / "rows.jsonl", orient="records", lines=True)
    frame.to_json(work / "rows.json", orient="records")
    frame.to_parquet(work / "rows.parquet")
    frame[:WORKBOOK_ROWS].to_excel(work / "rows.xlsx", index=False, engine="openpyxl")
    frame[:20].to_excel(work / "small.xlsx", index=False, engine="openpyxl")
    empty = "".join(f'<row r="{row}"><c r="A{row}" s="0"/></row>' for row in range(30, STYLED_ROWS))
    with zipfile.ZipFile(work / "small.xlsx") as small, zipfile.ZipFile(work / "styled.xlsx", "w") as styled:
        for part in small.namelist():
            styled.writestr(part, small.read(part).replace(b"</sheetData>", f"{empty}</sheetData>".encode()))
    return {
        f"CSV, {ROWS:,} rows": work / "rows.csv",
        f"JSON Lines, {ROWS:,} rows": work / "rows.jsonl",
        f"JSON array, {ROWS:,} rows": work / "rows.json",
        f"Parquet, {ROWS:,} rows": work / "rows.parquet",
        f"Workbook, {WORKBOOK_ROWS:,} rows": work / "rows.xlsx",
        f"Workbook, 20 rows and {STYLED_ROWS:,} styled empty ones": work / "styled.xlsx",
    }


def main(data: Path, baseline: Path | None, work: Path) -> None:
    here, rows = Path(__file__).parent.parent, []

    def add(name: str, setup: str, code: str, pandas: str) -> None:
        ours, peer, earlier = seconds(
            (setup, code, here),
            ("import pandas", pandas, here) if pandas else None,
            baseline and (setup, code, baseline),
        )
        assert ours
        rows.append(
            [name, f"{ours:.2f}", *(f"{ours / other:.2f}" if other else "-" for other in (peer, earlier))]
        )

    for name, path in write_files(data, work).items():
        add(name, SETUP, READ.format(path=str(path)), "pandas." + PANDAS[path.suffix[1:]].format(str(path)))
    setup = "from typer.testing import CliRunner\nfrom embedpipe.cli.app import build_app"
    add("`train --dry-run` on the CSV", setup, DRY_RUN.format(path=str(work / "rows.csv")), "")
    print_machine()
    print_table(["", "Seconds", "Time over pandas'", "Time over the baseline's"], rows)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--baseline", type=Path, help="a checkout of an earlier commit")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(given.data, given.baseline, Path(folder))
