"""Where a reply's text ends, however it was cut into pieces."""

from unsettled.engines.interface import Request

MOST_STOPS = 4  # that OpenAI and vLLM take; any others are applied here alone


class Stopper:
    def __init__(self, request: Request) -> None:
        self.stops, self.until = request.stop, request.until
        self.text, self.taken, self.stopped = "", 0, False

    def add(self, piece: str) -> None:
        if self.stopped:
            return
        before = len(self.text)
        self.text += piece
        starts = (self.text.find(stop, max(0, before - len(stop) + 1)) for stop in self.stops)
        if found := [start for start in starts if start >= 0]:
            self.text = self.text[: min(found)]
        self.stopped = bool(found or (self.until and self.until(self.text)))

    def take(self, last: bool) -> str:
        """The text not taken yet, less an ending that may still grow into a stop string."""
        doubtful = (n for stop in self.stops for n in range(1, len(stop)) if self.text.endswith(stop[:n]))
        end = len(self.text) - (0 if last or self.stopped else max(doubtful, default=0))
        piece, self.taken = self.text[self.taken : end], end
        return piece
