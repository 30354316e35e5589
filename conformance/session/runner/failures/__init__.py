"""From many failing results to one shrunk, diagnosed and bundled failure per cause."""
