"""From example calls and a reference to an ordinary op, and to its source. Only the fronts import this."""
