"""Starts the run named on the command line, and dies between the commit and the publish."""

import os
import sys

from sqlalchemy.orm import Session

from tests.apps.shop.orders import pickup
from tests.support.database import make_engine

if __name__ == "__main__":
    session = Session(make_engine(os.environ["SAGAFLOW_DATABASE_URL"]))
    pickup.start(None, id=sys.argv[1], session=session)
    # The driver commits without running any of SQLAlchemy's hooks.
    session.connection().connection.driver_connection.commit()
    os._exit(9)
