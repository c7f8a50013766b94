"""sweep.csv, which is the summary's records as a table."""

import csv
import io
from itertools import chain

from gpt2np.runs.data import Record
from gpt2np.runs.summary import SweptNode


def sweep_csv(records: list[SweptNode]) -> str:
    rows: list[Record] = [dict(record) for record in records]
    for row in rows:
        if "interval" in row:
            row["low"], row["high"] = row.pop("interval") or (None, None)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(chain.from_iterable(rows))), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
