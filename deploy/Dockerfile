# From the top of the repository: docker build --file deploy/Dockerfile --tag mailmcp .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY alembic alembic
COPY mailmcp mailmcp
RUN python -m venv /opt/mailmcp && /opt/mailmcp/bin/pip install --no-cache-dir .

FROM python:3.11-slim-bookworm
# pg_dump, for `mailmcp backup`, must be at least as new as the PostgreSQL in compose.yaml.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-client-15 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /data mailmcp \
    && install --directory --owner mailmcp --group mailmcp --mode 700 /data
COPY --from=build /opt/mailmcp /opt/mailmcp
ENV PATH=/opt/mailmcp/bin:$PATH MAILMCP_HOME=/data
USER 10001
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/healthz', timeout=5)"]
ENTRYPOINT ["mailmcp"]
CMD ["serve", "--host", "0.0.0.0"]
