import conformance

test_port = conformance.suite("speculate_update_v3", impls=["wrong_port.py:speculate_update_v3"], level="quick")
