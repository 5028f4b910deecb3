"""What a terminal sends: its user's keys, the keys that are ours, and its answers to our survey."""

from __future__ import annotations

import time

from dpty.keeper.loop import Loop, Timer
from dpty.messages import Farewell, Switch
from dpty.screen import detach_key, queries
from dpty.screen.survey import Survey
from dpty.system import terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.floor import Floor
    from dpty.keeper.loop import Callback
    from dpty.keeper.relay import Client, Relay
    from dpty.messages import Attach

PARTING_SECONDS = 2.0  # how long leaving waits for a terminal's answers, or for a watcher to read its backlog
_KEYSTROKE_BYTES = 16
_TAKEN_BACK_SECONDS = 0.1  # between checks, which would otherwise slow every echo
_CUT_SECONDS = 0.05  # how long an Escape that may begin the first answer is withheld
_SURVEY_SECONDS = 60.0  # a terminal that has not answered by then never will


def own_keys(request: Attach) -> detach_key.DetachKey | None:
    return detach_key.own_keys(request.detach_key, request.switch_key, read_only=request.read_only)


class Keyboard:
    """Does not own the descriptor. `on_refused` hears of keys at a read-only terminal."""

    def __init__(
        self,
        loop: Loop,
        relay: Relay,
        floor: Floor,
        client: Client,
        fd: int,
        request: Attach,
        on_survey: Callable[[Survey], None],
        on_refused: Callback,
    ) -> None:
        self._loop, self._relay, self._floor, self._client, self._fd = loop, relay, floor, client, fd
        self._on_keys, self._on_survey, self._on_refused = floor.on_keys, on_survey, on_refused
        self._read_only, self._key = request.read_only, own_keys(request)
        self._leave_key = detach_key.parse(request.detach_key)
        self._key_timer = Timer(loop, self._release_key)
        self.survey: Survey | None = None  # while answers may yet come
        self._survey_timer, self._held_timer = Timer(loop, self._end_survey), Timer(loop, self._release_held)
        self._asked_at = self._check_at = 0.0
        self._is_parting = False

    def listen(self, wanted: bool) -> None:
        if wanted:
            self._loop.readers[self._fd] = self._on_input
        else:
            self._loop.readers.pop(self._fd, None)

    def begin_survey(self, cols: int, asked_at: float | None) -> bytes:
        """The questions, unless the terminal's last session has asked them already."""
        self.survey, self._asked_at = Survey(cols), asked_at or time.monotonic()
        self._survey_timer.start(self._asked_at + _SURVEY_SECONDS - time.monotonic())
        return b"" if asked_at else self.survey.questions()

    def pass_survey_on(self) -> float | None:
        """Leave the answers to the terminal's next session, if none has come. Returns when they were asked for."""
        if not self.survey or self.survey.has_answers or self.survey.held:
            return None
        self.survey = None
        return self._asked_at

    def part(self) -> None:
        """Take no more keys, and read on only while answers are on their way: they would be typed into the user's
        shell. With the client gone, that is already reading."""
        self._is_parting = True
        self._key_timer.cancel()
        if not self.survey:
            self._survey_timer.cancel()
        elif self._client.peer.gone.is_done or not terminal.is_raw(self._fd):
            self._survey_timer.start(0)
        else:
            waited = 0 if self.survey.has_answers else time.monotonic() - self._asked_at
            self._survey_timer.start(PARTING_SECONDS - waited)
        self.listen(self.survey is not None)

    def leave_if_taken_back(self) -> bool:
        """A client stopped by SIGSTOP cannot tell us that the user's shell has the terminal again."""
        now = time.monotonic()
        if now < self._check_at:
            return False
        self._check_at = now + _TAKEN_BACK_SECONDS
        if is_taken := not terminal.is_raw(self._fd):
            self._lose("its terminal was taken back")
        return is_taken

    def _on_input(self) -> None:
        if self.leave_if_taken_back():
            return
        if (data := terminal.read(self._fd)) is None:
            return
        if not data:
            self._lose("its terminal closed")
            return
        if self.survey and (0x1B in data or self.survey.held):
            data = self._sift(self.survey, data)
        if data and not self._is_parting:
            self._take_keys(data)

    def _take_keys(self, data: bytes) -> None:
        key, is_ours = self._key, False
        if key:
            data, is_ours = key.feed(data)
        if self._read_only:
            is_ours = is_ours or (key is None and b"\3" in data)  # otherwise there would be no way out
            if not is_ours and queries.has_key(data):
                self._on_refused()
        elif self._floor.is_contested:
            self._floor.offer(self._client, data)
        elif data:
            self._on_keys(data)
        if is_ours and key and key.pressed != self._leave_key:
            self._relay.remove(self._client, "switch key", Farewell(end="switched", switch=vars(Switch())))
        elif is_ours:
            self._relay.remove(self._client, "detach key")
        elif key and key.held:
            self._key_timer.start(key.patience)
        elif not self._read_only and len(data) < _KEYSTROKE_BYTES:
            self._relay.await_echo()

    def _release_key(self) -> None:
        if not (self._key and (held := self._key.release())):
            return
        if self._read_only:
            self._on_refused()
        else:
            self._floor.offer(self._client, held)

    def _lose(self, reason: str) -> None:
        self._relay.remove(self._client, reason)
        self._end_survey()

    def _sift(self, survey: Survey, data: bytes) -> bytes:
        keys = survey.sift(data)
        if survey.is_over:
            self._end_survey()
        elif survey.held:
            # Between one answer and the last, it is nearly sure to be an answer that the network has cut in two.
            is_escape = len(survey.held) == 1
            self._held_timer.start(
                PARTING_SECONDS if survey.has_answers else _CUT_SECONDS if is_escape else detach_key.SEQUENCE_SECONDS
            )
        return keys

    def _release_held(self) -> None:
        if self.survey and (held := self.survey.release()) and not self._is_parting:
            self._take_keys(held)

    def _end_survey(self) -> None:
        self._survey_timer.cancel()
        self._held_timer.cancel()
        self._release_held()
        survey, self.survey = self.survey, None
        if survey:
            if self._is_parting:
                self.listen(False)
            self._on_survey(survey)
