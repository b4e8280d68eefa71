# Grader for macOS and Windows. docs/sandbox.md says how to run it.
FROM python:3.12-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends libseccomp2 make bzip2 unzip xz-utils \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/grader-source
RUN pip install --no-cache-dir -c /opt/grader-source/constraints.txt '/opt/grader-source[service,cluster]' \
    && rm -rf /opt/grader-source

WORKDIR /course
ENTRYPOINT ["grader"]
