"""The API on other hosts: one call there, or many machines side by side. `remote` carries it."""
