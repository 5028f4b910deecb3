"""`dpty` alone: the sessions, with a live preview. The only package that imports prompt_toolkit."""

from dpty.console.picker.app import Picker as Picker
