"""Results and run folders: saving, opening, printing, checking and drawing them. No model is needed."""
