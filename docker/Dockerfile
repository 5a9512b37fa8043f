# From the project's root: docker build -f docker/Dockerfile -t stream-cluster .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir "/source[confluent,registry]" \
    && /opt/venv/bin/pip uninstall -y pip setuptools \
    && rm -r /opt/venv/lib/python3.11/site-packages/numba/tests

FROM python:3.11-slim
COPY --from=build /opt/venv /opt/venv
COPY docker/*.py /opt/stream-cluster/
ENV PATH=/opt/venv/bin:$PATH XDG_CACHE_HOME=/var/cache/kernels PYTHONUNBUFFERED=1
RUN useradd --uid 10001 --no-create-home cluster \
    && install -d -o cluster -g cluster /data "$XDG_CACHE_HOME"
USER 10001
WORKDIR /data
# The kernels are for this CPU. On another kind they compile once more, into the same folder.
RUN python /opt/stream-cluster/compile_kernels.py
EXPOSE 8000
ENTRYPOINT ["stream-cluster"]
CMD ["--help"]
