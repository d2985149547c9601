# The operator's image. It runs as any user, without a name or a home, and writes only to /tmp and its ledger.
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
# rattler only downloads the control plane for `gpuyard sandbox`.
RUN python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
    | grep -v '^py-rattler' > requirements.txt
COPY manifests manifests
COPY operator operator
RUN python -m pip wheel --no-cache-dir --disable-pip-version-check --no-deps --wheel-dir /wheel .

FROM python:3.11-slim
# The dependencies come first, so that a change to the source reuses their layer. gpuyard never calls
# the solver CBC or the client's generated API classes, and its generated models are not worth compiling.
COPY --from=build /source/requirements.txt /opt/source/
COPY constraints.txt /opt/source/
RUN python -m venv --without-pip /opt/gpuyard \
    && python -m pip --python /opt/gpuyard install --no-cache-dir --disable-pip-version-check --no-compile \
        -c /opt/source/constraints.txt -r /opt/source/requirements.txt \
    && cd /opt/gpuyard/lib/python3.11/site-packages \
    && rm -r kubernetes/client/api/*_api.py kubernetes/aio/client/api/*_api.py pulp/solverdir/cbc \
    && find . -type d -name tests -prune -exec rm -r {} + \
    && python -m compileall -q -j 0 -x '/client/models/' .
COPY --from=build /wheel /opt/source/
RUN python -m pip --python /opt/gpuyard install --no-cache-dir --disable-pip-version-check --no-deps --no-index \
    /opt/source/*.whl
ENV PATH=/opt/gpuyard/bin:$PATH PYTHONDONTWRITEBYTECODE=1 XDG_STATE_HOME=/tmp
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["gpuyard"]
CMD ["run"]
