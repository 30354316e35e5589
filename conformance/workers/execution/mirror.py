"""Making the state behind a kernel in a worker what it is in this process, where a test may have changed it."""

from dataclasses import replace

from conformance.spec.errors import CannotBeSent, UsageError
from conformance.spec.text import listed
from conformance.workers.execution.group import WorkerGroup
from conformance.workers.loading.pickled import Pickled
from conformance.workers.loading.state import Variable, marks_of, values_of
from conformance.workers.serving.messages import Mirror


def mirror(group: WorkerGroup, request: Mirror) -> None:
    """Give a worker this process's values of the variables that a kernel reads, or raise `CannotBeSent`.

    Only what has changed here since the last time is sent, so a kernel keeps what it has built up itself.
    """
    known, settings = group.mirrored.get(request.key, ({}, None))
    if marks_of(known) == known and request.settings == settings:
        return
    sent: set[Variable] = set()
    while True:
        try:
            theirs = group.ask(request)
        except UsageError as error:
            if not sent:
                raise
            raise CannotBeSent(f"a worker cannot take this process's {listed(list(map(str, sent)))}: {error}") from None
        ours = marks_of(theirs)
        unlike = [each for each, mark in ours.items() if mark not in (theirs[each], known.get(each))]
        if not unlike:
            group.mirrored[request.key] = ours, request.settings
            return
        problem = f"a worker cannot be given this process's {listed(list(map(str, unlike)))}"
        if sent.issuperset(unlike):
            raise CannotBeSent(problem)
        # A new value may lead to more variables, so the worker is asked again.
        sent.update(unlike)
        try:
            request = replace(request, values=Pickled.wrap(values_of(unlike)))
        except CannotBeSent as error:
            raise CannotBeSent(f"{problem}: {error}") from None
