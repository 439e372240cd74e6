# A pipeline of its own, so that `dvc repro` in the project's root stays short: `dvc repro studies/dvc.yaml:study@pca`.
vars:
- ../params.yaml:recordings
stages:
  study:
    foreach: ${studies}
    do:
      wdir: ..
      cmd: python -m studies run ${key}
      deps: [constraints.txt, params.yaml, "${recordings}", data/config/manifest.sha256, src/noifi, stages,
        studies/grid, studies/measures, studies/output]
      params:
      - studies/params.yaml: [size, dataset, threads, sizes, shared, "studies.${key}"]
      outs:
      - studies/results/${key}:
          cache: false
