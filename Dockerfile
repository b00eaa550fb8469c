FROM python:3.14-slim-trixie

RUN apt-get update \
    && apt-get install -y --no-install-recommends libusb-1.0-0 libgl1 libegl1 libgomp1 libidn2-0 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 fieldgauge \
    && install -d -o fieldgauge /data

COPY requirements.txt /src/
RUN pip install --no-cache-dir -r /src/requirements.txt
COPY pyproject.toml README.md LICENSE /src/
COPY trainer /src/trainer
COPY dashboard /src/dashboard
RUN pip install --no-cache-dir --no-deps /src

USER fieldgauge
ENV NUMBA_CACHE_DIR=/tmp/numba USER=fieldgauge
WORKDIR /data
ENTRYPOINT ["fieldgauge"]
CMD ["--help"]
