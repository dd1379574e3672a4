from django.core.wsgi import get_wsgi_application
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from sagaflow.console import create_app
from sagaflow.contrib.django import sagas
from tests.console.project.shop import TOKEN

consoles = {
    "/ops/sagas": create_app(sagas, token=TOKEN),
    "/ops/values": create_app(sagas, token=TOKEN, values=True),
}
application = DispatcherMiddleware(get_wsgi_application(), consoles)
