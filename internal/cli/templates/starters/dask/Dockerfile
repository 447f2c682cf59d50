# The image holds only the packages. stint brings the code, so an edit needs no new build.
FROM docker.io/condaforge/miniforge3:latest
COPY environment.yml /tmp/environment.yml
RUN conda env create --prefix /opt/env --file /tmp/environment.yml && conda clean --all --yes
ENV PATH=/opt/env/bin:$PATH
