import os

from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "project.settings")

# So that the admin has its style sheets without a web server in front.
application = StaticFilesHandler(get_wsgi_application())
