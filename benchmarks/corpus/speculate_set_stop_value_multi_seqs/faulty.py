"""Faulty `speculate_set_stop_value_multi_seqs` kernels, all model-written. Each has one fault."""

from functools import partial

from .shared import with_fault

history_column_zero_joins_the_text = partial(with_fault, fault="history_column_zero_joins_the_text")
earliest_cut_beats_table_order = partial(with_fault, fault="earliest_cut_beats_table_order")
