# The operator's image. It runs as any user, without a name or a home, and writes only to /tmp and its ledger.
FROM python:3.11-slim AS wheel
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY operator operator
RUN python -m pip wheel --no-cache-dir --disable-pip-version-check --no-deps --wheel-dir /wheel .

FROM python:3.11-slim
# The dependencies come first, so that a change to the source reuses their layer. Left out are what only
# `gpuyard sandbox` needs (rattler, cryptography), a client and a solver that gpuyard never calls, and tests.
COPY pyproject.toml constraints.txt /opt/source/
RUN cd /opt/source \
    && python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        | grep -Ev '^(py-rattler|cryptography)\b' > requirements.txt \
    && python -m venv --without-pip /opt/gpuyard \
    && python -m pip --python /opt/gpuyard install --no-cache-dir --disable-pip-version-check --no-compile \
        -c constraints.txt -r requirements.txt \
    && cd /opt/gpuyard/lib/python3.11/site-packages \
    && rm -r kubernetes/aio pulp/solverdir/cbc \
    && find . -type d -name tests -prune -exec rm -r {} + \
    && python -m compileall -q -j 0 .
COPY --from=wheel /wheel /opt/source
RUN python -m pip --python /opt/gpuyard install --no-cache-dir --disable-pip-version-check --no-deps --no-index \
    /opt/source/*.whl
ENV PATH=/opt/gpuyard/bin:$PATH PYTHONDONTWRITEBYTECODE=1 XDG_STATE_HOME=/tmp
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["gpuyard"]
CMD ["run"]
