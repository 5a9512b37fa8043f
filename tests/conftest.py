"""`--all` adds the slow tests, and turns a skip into a failure: there, nothing may go untested."""

from collections import defaultdict

import pytest


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run slow tests too, and fail on a skip")


def _mark_unsampled_cases_slow(items):
    """Under `quick_cases(n)`, n of a test's cases stay quick, spread evenly from the first."""
    cases_by_test = defaultdict(list)
    for item in items:
        if item.get_closest_marker("quick_cases") and not item.get_closest_marker("slow"):
            cases_by_test[item.function].append(item)
    for cases in cases_by_test.values():
        (count,) = cases[0].get_closest_marker("quick_cases").args
        quick = {len(cases) * index // count for index in range(count)}
        for index, case in enumerate(cases):
            if index not in quick:
                case.add_marker("slow")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    _mark_unsampled_cases_slow(items)
    if config.getoption("--all") or config.getoption("-m"):
        return
    slow = [item for item in items if item.get_closest_marker("slow")]
    config.hook.pytest_deselected(items=slow)
    items[:] = [item for item in items if not item.get_closest_marker("slow")]


def _fail_if_skipped(config, report):
    if config.getoption("--all") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped under --all. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped(item.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped(collector.config, (yield))
