from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from .extensions import db


class Account(db.Model):
    id: Mapped[str] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(unique=True)
    status: Mapped[str] = mapped_column(default="pending")


class Project(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    account_id: Mapped[str] = mapped_column(ForeignKey(Account.id))
    name: Mapped[str]
    workspace: Mapped[str]
