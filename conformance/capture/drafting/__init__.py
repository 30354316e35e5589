"""`conformance new --from`: a declaration that is drafted from captured calls."""
