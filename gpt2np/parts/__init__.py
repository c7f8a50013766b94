"""The kinds of part that a circuit may be made of. `members.py` says what each kind must provide."""
