"""The files that users keep: inputs, bundles, recordings, results and config. Each format has a version."""
