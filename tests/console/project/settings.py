from tests.django.project.settings import *  # noqa: F403
from tests.django.project.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS[:-1], "tests.console.project"]
ROOT_URLCONF = "tests.console.project.urls"
WSGI_APPLICATION = "tests.console.project.wsgi.application"
