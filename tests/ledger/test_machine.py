"""`LEDGER_EXAMPLES=2000 pytest tests/ledger/test_machine.py --timeout 0` searches further, from a random seed."""

import os

from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.ledger.machine import Machine


def test_the_ledger_keeps_its_rules_whatever_the_order_of_events(rig):
    examples = int(os.environ.get("LEDGER_EXAMPLES", 0))
    search = settings(
        max_examples=examples or 80,
        derandomize=not examples,
        stateful_step_count=40,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(lambda: Machine(rig), settings=search)
