"""From example calls to trials: asking the reference what it takes, and what it does with each input."""
