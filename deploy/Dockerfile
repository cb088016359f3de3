# From the project's root:
#   docker build -f deploy/Dockerfile -t adaslic:0.2.0 .
#   docker run --rm --user "$(id -u):$(id -g)" -v "$PWD:/data" adaslic:0.2.0 adaslic batch scans out
FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE /src/
COPY adaslic /src/adaslic
RUN pip install --no-cache-dir "/src[s3]"
RUN useradd --uid 1000 --create-home adaslic

# numba files each kernel under the CPU that it was compiled for. On another kind of CPU a container
# compiles its own, so the folder stays writable, for whichever user the container runs as.
ENV NUMBA_CACHE_DIR=/var/cache/adaslic
RUN python -c "import adaslic, numpy; \
image = numpy.random.default_rng(0).integers(0, 999, (48, 48, 48), 'int16'); \
result = adaslic.segment(image, mask='auto'); result.features(); result.adjacency(); result.preview()" \
    && chmod -R a+rwX "$NUMBA_CACHE_DIR"

USER 1000
WORKDIR /data
CMD ["adaslic", "--help"]
