# sagaflow and the example shop. Every application service in docker-compose.yml runs this image.
FROM python:3.13-slim

ENV PYTHONUNBUFFERED=1
WORKDIR /app

COPY pyproject.toml README.md LICENSE ./
COPY sagaflow sagaflow
COPY pytest_sagaflow pytest_sagaflow
RUN pip install --no-cache-dir '.[console,django]' 'flower>=2.2,<3'

COPY config config
COPY examples/django_shop examples/django_shop

RUN useradd --create-home --uid 10001 shop
USER 10001
WORKDIR /app/examples/django_shop
