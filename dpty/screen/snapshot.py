"""A terminal as bytes, and back. The format is libghostty's own, so another version of it may refuse one."""

from __future__ import annotations

from dpty.screen.ghostty import ScreenError, Terminal, _allocated, _owned, check, ffi, lib


def encode(terminal: Terminal) -> bytes:
    """Empty inside a sequence too long to have been kept, or if narrowing has left half of a wide character."""
    try:
        return _allocated(lib.ghostty_snapshot_encode_alloc, terminal.handle)
    except ScreenError:
        return b""


def decode(snapshot: bytes) -> Terminal:
    """Raises ScreenError. The terminal can be encoded again at once, even inside a sequence."""
    create, free = lib.ghostty_snapshot_decoder_new_buf, lib.ghostty_snapshot_decoder_free
    decoder = _owned(create, "GhosttySnapshotDecoder", free, snapshot, len(snapshot))
    retain = lib.GHOSTTY_SNAPSHOT_DECODER_OPT_RETAIN_CONTINUATION
    check(lib.ghostty_snapshot_decoder_set(decoder, retain, ffi.new("bool*", True)))
    handle = ffi.new("GhosttyTerminal*")
    check(lib.ghostty_snapshot_decoder_decode(decoder, handle))
    ffi.release(decoder)
    return Terminal(ffi.gc(handle[0], lib.ghostty_terminal_free))
