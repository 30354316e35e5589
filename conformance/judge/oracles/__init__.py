"""Where expected values come from."""
