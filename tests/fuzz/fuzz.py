"""Runs the fuzzers, each on a corpus that grows from run to run, and stops at the first finding."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

TARGETS = ("model", "array")
# Running a finding again without these gives the full report.
QUICK = {"ASAN_OPTIONS": "malloc_context_size=0:detect_stack_use_after_return=0"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--build", type=Path, required=True, help="the sanitized build")
    parser.add_argument("--target", choices=TARGETS, help="the default is one after the other")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    args, libfuzzer_flags = parser.parse_known_args()

    folder = args.build / "corpus"
    if not (folder / "seeds").exists():
        script = Path(__file__).with_name("seeds.py")
        subprocess.run([sys.executable, script, folder / "seeds", args.build], check=True)
    for target in [args.target] if args.target else TARGETS:
        (folder / target).mkdir(exist_ok=True)
        command = [
            args.build / f"bin/{target}_fuzzer",
            folder / target,
            folder / "seeds" / target,
            f"-max_total_time={args.seconds}",
            f"-artifact_prefix={folder}/{target}-",
            "-max_len=16384",
            # Far beyond the memory limit that the models run under.
            "-malloc_limit_mb=512",
            "-rss_limit_mb=3072",
            # With so much code, libFuzzer's finer bookkeeping would take half of the time.
            "-entropic=0",
            "-use_counters=0",
            "-print_funcs=0",
            "-print_final_stats=1",
            *libfuzzer_flags,
        ]
        if subprocess.run(command, env=QUICK | os.environ).returncode != 0:
            sys.exit(f"To repeat the finding, run {command[0]} on the file that is named above.")


if __name__ == "__main__":
    main()
