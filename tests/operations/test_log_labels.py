import logging

import pytest

from sagaflow.runtime.log_context import logging_about


@pytest.fixture(autouse=True)
def plain_factory():
    before = logging.getLogRecordFactory()
    yield
    logging.setLogRecordFactory(before)


def labels(record):
    return vars(record).get("run_id"), vars(record).get("step")


def test_a_logger_made_inside_an_action_is_labelled_before_its_own_filters(caplog):
    seen = []
    with logging_about("run-1", "charge"):
        logger = logging.getLogger("a.library.imported.late")
        logger.addFilter(lambda record: seen.append(labels(record)) or True)
        logger.warning("inside")
        logger.warning("the host's own", extra={"run_id": "theirs"})
        logging.getLogger().warning("on the root")
    logger.warning("outside")

    assert seen == [("run-1", "charge"), ("theirs", "charge"), (None, None)]
    assert labels(caplog.records[2]) == ("run-1", "charge")


def test_a_factory_that_the_host_sets_later_is_kept_and_loses_no_labels(caplog):
    class Theirs(logging.LogRecord):
        pass

    with logging_about("run-1"):
        logging.setLogRecordFactory(Theirs)
    with logging_about("run-2", "ship"):
        logging.getLogger("a.host.with.a.factory").warning("inside")

    [record] = caplog.records
    assert (type(record), labels(record)) == (Theirs, ("run-2", "ship"))
