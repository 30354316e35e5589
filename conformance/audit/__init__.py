"""Testing the test: which faults would an op's cases miss?"""
