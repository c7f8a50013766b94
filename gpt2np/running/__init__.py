"""What every kind of run shares while it goes: its inputs, its passes, its progress and its record."""
