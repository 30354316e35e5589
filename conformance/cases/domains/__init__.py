"""The valid values of one argument. A domain draws plain values, and can move them to each of its edges."""
