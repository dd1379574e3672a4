"""One shipping service, in Django and in Flask. A request's JSON tells its view what to do."""
