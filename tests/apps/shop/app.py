import time
from pathlib import Path

from sagaflow import Sagaflow
from tests.support.host import ProviderClient, make_celery

celery = make_celery("shop")
sagas = Sagaflow(celery)
provider = ProviderClient()

QUICKLY = {"backoff": 0.05, "backoff_max": 0.2}


@celery.task(name="shop.write_report", shared=False)
def write_report(path, seconds=0):
    """A task of the host's own."""
    time.sleep(seconds)
    Path(path).write_text("done")
