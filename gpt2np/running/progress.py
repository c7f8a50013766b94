"""How far a run has come, on stderr."""

import sys

from tqdm import tqdm

from gpt2np.show.common import plural


class Progress:
    def __init__(self, shown: bool) -> None:
        self.shown = shown
        self.passes_run = 0
        self._bar: tqdm | None = None

    def announce(self, conditions: int, prompts: int, what: str = "", quietly: bool = False) -> None:
        """Say how much work comes next, and start its bar."""
        self.close()
        if quietly or not self.shown:
            return
        size = f"{plural(conditions, 'condition')} x {plural(prompts, 'prompt')}"
        print(f"{what}{conditions * prompts:,} passes ({size})", file=sys.stderr)
        self._bar = tqdm(
            total=conditions * prompts,
            unit=" passes",
            leave=False,
            ascii=True,
            delay=0 if sys.stderr.isatty() else 2,
            smoothing=0,
            mininterval=0.2 if sys.stderr.isatty() else 10,
            bar_format="{percentage:3.0f}% |{bar:30}| {elapsed} gone, {remaining} left",
        )

    def say(self, line: str) -> None:
        self.close()
        if self.shown:
            print(line, file=sys.stderr)

    def advance(self, passes: int) -> None:
        self.passes_run += passes
        if self._bar is not None:
            self._bar.update(passes)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
