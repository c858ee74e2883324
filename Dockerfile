FROM python:3.13-slim AS build
WORKDIR /source
RUN python -m venv /opt/foldline
COPY requirements.txt .
RUN /opt/foldline/bin/pip install --no-cache-dir -r requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY proxy proxy
RUN /opt/foldline/bin/pip install --no-cache-dir --no-deps .

FROM python:3.13-slim
RUN useradd --uid 10001 --no-create-home foldline && install -d -o foldline -m 700 /data
COPY --from=build /opt/foldline /opt/foldline
ENV PATH=/opt/foldline/bin:$PATH FOLDLINE_HOST=0.0.0.0 FOLDLINE_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8480
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ.get('FOLDLINE_PORT', 8480))); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["foldline"]
CMD ["serve"]
