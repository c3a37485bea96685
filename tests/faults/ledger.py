"""Numbers each request, and judges what comes back."""

import re
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

from tests.faults.models import EXIT, HANG, RAISE, answer_of, rows_of, tensors_of

ORDERS = {"raises": RAISE, "exits": EXIT, "hangs": HANG}
REFUSALS = {
    "misshapen": ("invalid", "'x'"),
    "torn": ("invalid", "JSON|json|bytes|values|elements"),
    "misaddressed": ("not_found", "unknown model"),
    "hasty": ("expired", "timeout expired"),
    "raises": ("error", "raised LookupError"),
    "exits": ("error", "exited with status 3"),
    "hangs": ("error", "--run-timeout-seconds"),
}
"""The outcome that each flaw in a request must have, and words of its message."""
SIDE_EFFECTS = {
    "flood": ("unavailable", "maximum queue size of model 'python'"),
    "freeze": ("error", "--run-timeout-seconds"),
}
"""What any request to the Python model may get while one of these faults lasts."""
STATUSES = {
    "invalid": (400, "INVALID_ARGUMENT"),
    "not_found": (404, "NOT_FOUND"),
    "expired": (503, "UNAVAILABLE"),
    "unavailable": (503, "UNAVAILABLE"),
    "error": (500, "INTERNAL"),
}


@dataclass(slots=True)
class Question:
    number: int
    model: str
    form: str
    flaw: str | None
    values: list
    oldest_factor: int
    asked_at: float

    @property
    def address(self):
        return "nobody" if self.flaw == "misaddressed" else self.model

    @property
    def parameters(self):
        return {"timeout": 1} if self.flaw == "hasty" else {}

    @property
    def tensors(self):
        tensors = tensors_of(self.model, self.values)
        name, datatype, shape, values = tensors[0]
        if self.flaw == "misshapen":
            tensors[0] = name, datatype, [*shape[:-1], 2, 2], values
        elif self.flaw == "torn":
            tensors[0] = name, datatype, shape, values[:-1]
        return tensors

    def __str__(self):
        return f"request {self.number} ({self.flaw or 'sound'}, to {self.model} as {self.form})"


@dataclass(slots=True)
class Answer:
    values: list
    device: str
    id: str | None
    """None where the protocol has none."""


@dataclass(slots=True)
class Refusal:
    status: int | str | None
    """None in a stream, which has only messages."""
    message: str


class Ledger:
    def __init__(self):
        self.asked = 0
        self.open = {}
        self.problems = []
        self.outcomes = Counter()
        """By model and outcome, as the server should count them. Those of callers who left are `unknown`."""
        self.answers = Counter()
        """By model and form."""
        self.seen = Counter()
        """Each kind of fault, by the evidence that it took place."""
        self.oldest_factor = self.newest_factor = 1
        """Of `plain`. They differ during an update."""
        self._excused_below = dict.fromkeys(SIDE_EFFECTS, 0)

    def ask(self, model, form, rows=1, flaw=None):
        number, self.asked = self.asked, self.asked + 1
        values = rows_of(number, rows)
        if flaw in ORDERS:
            values[-1] = ORDERS[flaw]
        question = Question(number, model, form, flaw, values, self.oldest_factor, time.monotonic())
        self.open[number] = question
        return question

    def judge(self, question, reply):
        del self.open[question.number]
        if isinstance(reply, Refusal):
            outcome = self._explanation(question, reply)
        else:
            outcome = "success"
            self._check(question, reply)
        self.outcomes["" if question.flaw == "misaddressed" else question.model, outcome] += 1

    def give_up(self, question):
        del self.open[question.number]
        self.outcomes[question.model, "unknown"] += 1

    def look_for_missing(self, patience_seconds):
        oldest = next(iter(self.open.values()), None)
        if oldest and time.monotonic() - oldest.asked_at > patience_seconds:
            self.problems.append(f"missing: no reply to {oldest}")

    @contextmanager
    def excusing(self, fault):
        """Covers each request that is open at some time within."""
        self._excused_below[fault] = float("inf")
        yield
        self._excused_below[fault] = self.asked

    def _check(self, question, answer):
        factors = range(question.oldest_factor, self.newest_factor + 1)
        if "qnn" in answer.device:  # Its emulator is out by a last digit.
            answer.values = [round(value, 2) for value in answer.values]
        if question.flaw not in (None, "hasty"):
            self.problems.append(f"wrong: {question} was not refused")
        elif answer.id not in (None, str(question.number)):
            self.problems.append(f"wrong: {question} got the reply to request {answer.id}")
        elif all(answer.values != answer_of(question.model, question.values, each) for each in factors):
            self.problems.append(f"wrong: {question} sent {question.values[:8]} and got {answer.values[:8]}")
        self.answers[question.model, question.form] += 1
        if question.model == "device":
            self.seen[f"answer from {answer.device}"] += 1

    def _explanation(self, question, refusal):
        causes = {question.flaw: REFUSALS[question.flaw]} if question.flaw else {}
        if question.model in ("python", "pipeline"):
            causes |= {
                fault: effect
                for fault, effect in SIDE_EFFECTS.items()
                if question.number < self._excused_below[fault]
            }
        for cause, (outcome, words) in causes.items():
            if re.search(words, refusal.message) and refusal.status in (None, *STATUSES[outcome]):
                self.seen[f"refusal: {cause}"] += 1
                return outcome
        self.problems.append(f"unexplained: {question} got {refusal}")
        return "unexplained"
