"""The engine scores many conditions on many prompts. It is a faster way to the numbers of `reference.py`.

It is fast because passes have much in common, and it computes each distinct vector once. This example
defines the words that `engine/` and `model/` use for that. There are two prompts and two *conditions*, which
are ways to run the model (`edits.py`): unedited, and with the head L0H1 set to zero at END.

    token                       Then  Mary  met     Then  John  met
    slot                           0     1    2        3     4    5
    class                          0     0    1        0     0    1

    cell, in lane 0 (unedited)     0     1    2        6     7    8
    cell, in lane 1 (L0H1@END)     3     4    5        9    10   11

A *slot* is the place of one token among all the prompts (`slots.py`). Slots that the edits cannot tell apart
form a *class*, so masks are made once for each class. Here END is one class, and the other slots are another.
A *lane* is one condition's pass over all the slots, and a *cell* is one slot in one lane.

The model's block is recorded as a list of *steps*, one for each op (`model/steps.py`). A site that is edited
or read is *open*, and adds a step called a *stop*. A *place* is a site in one layer, here `z` in layer 0.
The edits at a place become a *swap* (`nodes/grid.py`), which here says that in cells 5 and 11, unit 1 takes
its value from a table of zeros. A *unit* is what a site divides into: heads, neurons, or just one vector.
Whatever supplies a replacement is a *donor*, and a value that the pass computes for itself is *live*.

Each step computes one array, and the planner (`model/planner.py`) gives each cell a *row* of that array.
Cells that must have equal values share a row, so these 12 cells never need more than 7 rows:

    step                  lane  Then  Mary  met     Then  John  met
    token embedding       both     0     1    2        0     3    2    equal tokens share a row
    attention, layer 0    both     0     1    2        0     3    4    each "met" has its own prefix
    the stop at z            0     0     1    2        0     3    4
                             1     0     1    5        0     3    6    rows 2 and 4, copied to be edited
    the last MLP             0     -     -    0        -     -    2    only END is scored, so the other
                             1     -     -    1        -     -    3    rows are dropped

At the stop, `model/assign.py` writes zeros into unit 1 of rows 5 and 6. After the last step, the *readout*
(`readout/`) turns the four remaining rows into scores, one line of scores.csv for each prompt and condition.

Other work needs a few more words.

    side      Each slot holds two tokens: the prompt's (side 0) and its corrupt pair's (side 1). To resample,
              a third lane would run side 1, and be the donor. In `readout/`, "answer" and "distractor" are
              also called sides.
    stem      The start of an answer of several tokens. To score "Mary Ann Lee", two more slots follow END,
              for the stems "Mary" and "Mary Ann". Answers that start alike share their stems.
    link      One distinct prefix, as attention reads it: a key and a value, and the link before them.
    own row   A row that belongs to one cell and is never shared, because a caller will write to it or a
              gradient is wanted there. Own rows come first in every array.
    job       Some conditions on some prompts. It is cut into *pieces* that fit in memory. Each piece
              becomes a *task* for a worker (`workers.py`), which returns arrays called its *outcome*.
    prefix    The tokens before the first that is edited. A search records their keys and values once, and
              then swaps those in, so that later passes compute no row for them (`recorded.py`).
    turn      The prompts whose mean activations fit in memory together. A job is run one turn at a time.

To read the code in the order in which it runs, start at `Scorer.score` in `scorer.py`.
"""
