"""Planning cases, making calls and producing results."""
