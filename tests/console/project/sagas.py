from sagaflow.contrib.django import sagas
from tests.console.project.shop import declare
from tests.support.host import ProviderClient

declare(sagas, ProviderClient())
