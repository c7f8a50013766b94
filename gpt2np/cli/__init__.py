"""The command line. Each command imports what it needs when it runs."""

from gpt2np.cli import analyses, tools  # noqa: F401  (importing them adds their commands)
from gpt2np.cli.shell import main, start

__all__ = ["main", "start"]
