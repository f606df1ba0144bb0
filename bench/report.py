"""Runs the whole benchmark, and writes report.json, report.md and plots.

The programs are those in HASHERY_BIN_DIR, or else in build/bin. Peers are looked for on the PATH,
and one that is missing or fails is recorded and passed over. report.json is saved after each
suite, and Ctrl-C or SIGTERM ends the run with a report of what was measured.
"""

import argparse
import datetime
import json
import sys
from pathlib import Path

from programs import bin_dir
from reporting import machine, markdown
from reporting.engine_tables import engine_tables
from reporting.request_tables import request_tables
from reporting.results import Results, Run
from reporting.running import run_suite
from reporting.step_tables import step_tables
from reporting.suites import GROUPS, NAMES, PEERS, Plan
from stopping import raise_at_first_sigterm

SUITES_HELP = "Groups and their suites:\n" + "\n".join(
    f"  {group:12}{', '.join(names)}" for group, names in GROUPS.items()
)


def suites_in(text: str) -> list[str]:
    chosen = {name for word in text.split(",") for name in GROUPS.get(word, [word])}
    if unknown := sorted(chosen - set(NAMES)):
        raise argparse.ArgumentTypeError(f"got {unknown[0]!r}, expected a suite.\n{SUITES_HELP}")
    return [name for name in NAMES if name in chosen]


def saved_run(path: str) -> Run:
    try:
        run: Run = json.loads(Path(path).read_text())
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error}") from None
    if not isinstance(run, dict) or "suites" not in run:
        raise argparse.ArgumentTypeError(f"{path} is not a report.json: it has no suites")
    return run


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=SUITES_HELP, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("build/report"), help="default build/report")
    add("--only", type=suites_in, default=NAMES, help="suites or groups, with commas between")
    add("--device", default="auto", help="auto, cpu or cuda:N")
    add("--scans", type=Path, nargs="+", default=[], help="KITTI .bin files. Default made-up scans")
    add("--scratch", type=Path, help="a folder on the disk to measure. Default the output")
    add("--timeout", type=float, default=900, help="seconds for one suite. Default 900")
    add("--trial", action="store_true", help="tiny sizes, to see that everything runs")
    add(
        "--redraw",
        type=saved_run,
        nargs="+",
        metavar="JSON",
        help="runs nothing, and draws these. A later file's suite replaces an earlier one's",
    )
    options = parser.parse_args()
    for scan in options.scans:
        if not scan.is_file():
            parser.error(f"--scans: {scan} is not a file")
    if options.scratch and not options.scratch.is_dir():
        parser.error(f"--scratch: {options.scratch} is not a folder")
    if not options.redraw and not (bin_dir() / "hasheryd").is_file():
        parser.error(f"no hasheryd in {bin_dir()}: run `make build`, or set HASHERY_BIN_DIR")
    return options


def measure(options: argparse.Namespace) -> Run:
    scratch = (options.scratch or options.output).resolve()
    plan = Plan(options.device, [scan.resolve() for scan in options.scans], options.trial)
    run: Run = {
        "started": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "trial": options.trial,
        "hardware": machine.hardware(scratch),
        "versions": machine.versions(),
        "suites": {},
    }
    for name in options.only:
        print(f"==> {name}", file=sys.stderr, flush=True)
        suite = run["suites"][name] = run_suite(name, plan, scratch, options.timeout)
        draft = options.output / "report.json.new"
        draft.write_text(json.dumps(run, indent=1) + "\n")
        draft.replace(options.output / "report.json")
        if suite["status"] == "cut short":
            break
    return run


def draw(runs: list[Run], folder: Path) -> None:
    results = Results(runs)
    try:
        from reporting.plots import draw_plots
    except ImportError as error:
        print(f"No plots: {error}. --redraw makes them where it is installed", file=sys.stderr)
        plots = []
    else:
        plots = draw_plots(results, folder)
    tables = [*engine_tables(results), *request_tables(results), *step_tables(results)]
    (folder / "report.md").write_text(markdown.report(results, tables, plots), encoding="utf-8")
    print(f"Wrote {folder / 'report.md'}")


def main() -> int:
    options = parse_options()
    options.output.mkdir(parents=True, exist_ok=True)
    if options.redraw:
        draw(options.redraw, options.output)
        return 0
    raise_at_first_sigterm(KeyboardInterrupt())
    run = measure(options)
    for name, suite in run["suites"].items():
        outcome = f"{suite['status']}  {suite.get('reason', '')}".strip()
        print(f"{name:10}{suite.get('seconds', 0):7.1f} s  {outcome}")
    draw([run], options.output)
    own = [suite for name, suite in run["suites"].items() if name not in PEERS]
    return int(any(suite["status"] not in ("done", "left out") for suite in own))


if __name__ == "__main__":
    sys.exit(main())
