# Two images. From the top of the repository:
#   docker build -f deploy/Dockerfile --target core -t fedra-core:0.2.0 .   aggregator, extractor: no torch
#   docker build -f deploy/Dockerfile --target full -t fedra:0.2.0 .        site, defense

FROM python:3.11-slim AS build
# The default index has only torch's CUDA build, which is several GB larger. Empty leaves this one out.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_PYTHON=/opt/fedra/bin/python PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY pyproject.toml constraints.txt ./
# The libraries, torch and Fedra each get a folder, and so a layer, of their own.
# No service needs scikit-learn or the Docker SDK.
RUN python -m venv --without-pip /opt/fedra \
    && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        | grep -vE '^(torch|scikit-learn|docker)\b' > libraries.txt \
    && pip install --quiet -c constraints.txt -r libraries.txt
RUN pip download --quiet -c constraints.txt --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} --dest /tmp/wheel torch \
    && pip install --quiet -c constraints.txt --no-warn-script-location --prefix /torch /tmp/wheel/*.whl \
    && rm -r /tmp/wheel
COPY README.md ./
COPY services services
RUN pip install --quiet --no-deps --no-warn-script-location --prefix /fedra .

FROM python:3.11-slim AS base
# A new volume takes the owner of the folder that it covers: a party's home, or, in the set-up step of
# docker-compose.yml, each party's folder under /testbed.
RUN useradd --uid 10001 --user-group --home-dir /var/lib/fedra fedra \
    && install -d -o fedra -g fedra -m 700 /var/lib/fedra \
        /testbed/aggregator /testbed/defense /testbed/operator \
        $(seq -f /testbed/site-%g 4) $(seq -f /testbed/extractor-%g 4)
COPY --from=build /opt/fedra /opt/fedra
ENV PATH=/opt/fedra/bin:$PATH FEDRA_HOME=/var/lib/fedra FEDRA_HTTP=0.0.0.0:9400 \
    OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 GRPC_VERBOSITY=NONE
WORKDIR /var/lib/fedra
USER 10001:10001
HEALTHCHECK --interval=10s --timeout=10s --start-period=5m CMD ["python", "-Sc", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9400); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
CMD ["fedra", "--help"]

FROM base AS core
COPY --from=build /fedra /opt/fedra

FROM base AS full
COPY --from=build /torch /opt/fedra
COPY --from=build /fedra /opt/fedra
