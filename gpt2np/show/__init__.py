"""The text, tables and page that every kind of run shares. No model is needed."""
