"""Compare gpt2np with live Transformers, or replay a run folder on it."""

import argparse
import os
import sys
from pathlib import Path

PARTS = ("gpt2", "pythia-70m", "pythia-160m", "smollm2", "tiny")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m verify", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the models to compare")
    parser.add_argument("--replay", type=Path, metavar="DIR", help="run this folder's passes again")
    parser.add_argument("--sample", type=int, metavar="N", help="replay only a seeded sample of N passes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--model",
        metavar="DIR",
        default=os.environ.get("GPT2NP_MODEL"),
        help="the run's model, if it was a folder",
    )
    parser.add_argument("--write-golden", action="store_true", help="write gpt2np/verify/golden.npz again")
    arguments = parser.parse_args()
    if arguments.replay and not (arguments.replay / "summary.json").is_file():
        parser.error(f"{arguments.replay} is not a finished run folder")
    if arguments.sample is not None and arguments.sample < 1:
        parser.error("--sample must be at least 1")

    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if arguments.replay:
        from verify.replay import replay_folder

        try:
            replay = replay_folder(arguments.replay, arguments.model, arguments.sample, arguments.seed)
        except (OSError, ValueError, LookupError, TypeError) as error:
            parser.error(f"cannot replay {arguments.replay}: {error!r}")
        replayed = replay.found
        print(f"{replayed}\nTransformers {'agrees' if replayed.agrees else 'DISAGREES'} with the saved rows.")
        if replay.settings["metric"] == "custom":
            print("The custom metric's own column was not replayed: its function is not in the folder.")
        return 0 if replayed.agrees else 1

    from verify.live import all_checks

    outcomes = []
    for line, holds in all_checks(arguments.only, arguments.write_golden):
        print(f"{'ok    ' if holds else 'FAILED'} {line}", flush=True)
        outcomes.append(holds)
    print(f"verify: {sum(outcomes)} passed, {len(outcomes) - sum(outcomes)} failed")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
