FROM python:3.11.14-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY app app
COPY migrations migrations
RUN python -m venv /opt/calibrd && /opt/calibrd/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11.14-slim-bookworm
RUN useradd --uid 10001 --no-create-home calibrd && install -d -o calibrd /data
COPY --from=build /opt/calibrd /opt/calibrd
ENV PATH=/opt/calibrd/bin:$PATH
USER 10001
# Without CALIBRD_DATABASE_URL, the SQLite file goes here.
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/readyz', trust_env=False).raise_for_status()"]
ENTRYPOINT ["calibrd"]
CMD ["serve", "--host", "0.0.0.0"]
