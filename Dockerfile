# docs/monitoring.md says how to build and run this image.
FROM python:3.13-slim

# `follow` reaches the nodes through ssh, and hooks often need curl. tini passes signals on, and reaps what hooks leave.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl openssh-client tini \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml hatch_build.py README.md LICENSE /src/
COPY migrate /src/migrate
COPY transforms /src/transforms
COPY pytest_keyspaces /src/pytest_keyspaces
RUN pip install --no-cache-dir /src

RUN useradd --create-home --uid 10001 migrate && install --directory --owner migrate /data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 9464

ENTRYPOINT ["tini", "--", "keyspaces-migrate"]
CMD ["--help"]
