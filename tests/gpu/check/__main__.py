"""Check the CUDA backend on a GPU, and write a report. It needs only NumPy, and the kit that `make gpu-kit` packs."""

import argparse
import signal
import sys
import tempfile
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

from gpu.check import parts, published
from gpu.check.probe import ROOT, probe
from gpu.check.report import Report
from gpu.check.rig import Rig
from gpu.check.steps import Steps

# In the order in which they run, which puts first what is quick and what the rest depends on.
PARTS = {
    "operations": parts.operations,
    "models": parts.models,
    "sharing": parts.sharing,
    **{name: partial(published.check_family, name=name) for name in published.FAMILIES},
    "sanitizers": parts.sanitizers,
}
WITHOUT_JOBS = ("operations", "sanitizers")
INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def positive(text):
    if not 0 < float(text) < 1e6:
        raise argparse.ArgumentTypeError(f"{text} is not a number above 0 and below a million")
    return float(text)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="check-gpu", description=__doc__)
    add = parser.add_argument
    add("kit", type=Path)
    add("--parts", nargs="+", choices=["probe", *PARTS], default=list(PARTS), help="the probe always runs")
    add("--device", default="cuda:0")
    add("--report", type=Path, default=Path("gpu-report.txt"))
    add("--minutes", type=positive, default=30, help="end after this long, with a report (default: 30)")
    add("--only", default="", metavar="TEXT", help="of those parts, only the steps with this in their names")
    add("--limit", type=positive, metavar="SECONDS", help="for each step after the probe, in place of its own")
    add("--tiny", action="store_true", help="take tiny models for published ones, as the emulated GPU needs")
    return parser.parse_args()


def interrupt(*_):
    """A second signal must not cut the clearing up short."""
    for number in INTERRUPTS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def run_parts(rig, args):
    steps = rig.steps
    steps.part = "probe"
    has_gpu = probe(rig, args.kit)
    steps.only, steps.limit = args.only, args.limit
    probed = len(steps.verdicts)
    for name in [name for name in PARTS if name in args.parts]:
        steps.part = name
        if steps.is_over():
            steps.record("undone", name, "the run's minutes are over")
        elif has_gpu and (rig.runs_jobs or name in WITHOUT_JOBS):
            PARTS[name](rig)
        else:
            steps.record("undone", name, "it needs what failed in the probe")
        rig.stop_daemon()
    if args.only and len(steps.verdicts) == probed:
        steps.record("FAIL", "--only", f"no step has {args.only!r} in its name")


def summarise(rig, report):
    """It comes last, where it is seen even if only the end of the output is kept. Says whether all went well."""
    counts = Counter(verdict for verdict, _ in rig.steps.verdicts)
    report.say("\nSummary")
    for verdict, name in rig.steps.verdicts:
        if verdict in ("FAIL", "skip"):
            report.say(f"{verdict:6} {name}")
    for figure in rig.figures:
        report.say(figure)
    report.say(f"{counts['ok']} passed, {counts['FAIL']} failed, {counts['skip']} skipped, {counts['undone']} undone")
    return not counts["FAIL"] and not counts["undone"]


def check(args, scratch):
    try:
        report = Report(args.report, {ROOT: ".", scratch: "<temporary>", Path(sys.prefix, "lib"): "<python>"})
    except OSError as error:
        sys.exit(f"check-gpu: cannot write {args.report}: {error.strerror}; REPORT names another file")
    report.say(f"make check-gpu, on {args.device}: {' '.join(args.parts)}{', with tiny models' if args.tiny else ''}")
    rig = Rig(Steps(report, args.minutes), scratch, args.device, args.tiny)
    status = 1
    try:
        for number in INTERRUPTS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, interrupt)
        run_parts(rig, args)
    except KeyboardInterrupt:
        rig.steps.record("undone", "the rest", "interrupted")
        status = 130
    except Exception:
        rig.steps.record("FAIL", "check-gpu itself", traceback.format_exc().rstrip())
    finally:
        rig.stop_daemon()
        went_well = summarise(rig, report)
        report.show(
            f"The report is {args.report}. It names no user, host or folder of yours; attach it to a bug report."
        )
    return 0 if went_well else status


def main():
    args = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="check-gpu-", ignore_cleanup_errors=True) as scratch:
        return check(args, Path(scratch))


if __name__ == "__main__":
    sys.exit(main())
