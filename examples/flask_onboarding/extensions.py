from flask_sqlalchemy import SQLAlchemy

from sagaflow.contrib.flask import Sagaflow

db = SQLAlchemy()
sagas = Sagaflow()
