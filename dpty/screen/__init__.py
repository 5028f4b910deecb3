"""The screen model, the restore sequence and key encodings. The only code that touches libghostty."""
