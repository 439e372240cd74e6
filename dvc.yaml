# Each stage declares the params, code and data that it reads, and DVC reruns it when one of them changes.
# constraints.txt pins the libraries. `python -m stages STAGE --help` names a stage's inputs and outputs.
stages:
  check:
    desc: Validate params.yaml before any work is done
    cmd: python -m stages check
    params:
    - params.yaml:
    deps: [constraints.txt, stages/common, stages/check.py, stages/detectors.py, stages/user_files.py, src/noifi]
    outs:
    - data/config/guard.json
    - data/config/robust-training.json
    - data/config/manifest.sha256
    - data/config/manifest: &uncached {cache: false}

  download:
    desc: Fetch and verify the data set, or simulate it
    cmd: python -m stages download
    params: [dataset, recordings, "datasets.${dataset}.download"]
    deps: [constraints.txt, stages/common, stages/data.py, src/noifi/core, src/noifi/data, src/noifi/experiment/config.py,
      "${recordings}", data/config/manifest.sha256]
    outs:
    - data/download: &holds-csi {push: false}

  preprocess:
    desc: Cut windows, and split them once
    cmd: python -m stages preprocess
    params: [dataset, recordings, split_seed, "datasets.${dataset}.preprocess"]
    deps: [constraints.txt, stages/common, stages/data.py, src/noifi/core, src/noifi/data, src/noifi/experiment/config.py,
      "${recordings}", data/config/manifest.sha256, data/download]
    outs:
    - data/windows: *holds-csi

  train:
    foreach:
      target: {weights: "${start_from}"}
      surrogate: {weights: pretrained/none}
    do:
      desc: Train the classifier, and the model of black-box attackers
      cmd: python -m stages train ${key}
      params: [dataset, seed, start_from, "${key}", front_end, models, "datasets.${dataset}.train"]
      deps: [constraints.txt, stages/common, stages/train.py, src/noifi/core, src/noifi/compute, src/noifi/models,
        src/noifi/data/dataset.py, src/noifi/attacks/loop.py, src/noifi/attacks/robust_training.py,
        src/noifi/attacks/update_rules.py, src/noifi/experiment/config.py, src/noifi/experiment/training.py,
        "${item.weights}", data/config/robust-training.json, data/windows]
      outs: ["data/models/${key}.safetensors"]

  harden:
    desc: Fine-tune the classifier against PGD if asked, or copy it
    cmd: python -m stages harden
    params: [dataset, seed, target, harden, hardening, "datasets.${dataset}.train"]
    deps: [constraints.txt, stages/common, stages/harden.py, stages/train.py, src/noifi/core, src/noifi/compute,
      src/noifi/models, src/noifi/data/dataset.py, src/noifi/attacks, src/noifi/experiment,
      data/windows, data/models/target.safetensors]
    outs: [data/models/classifier.safetensors]

  guard:
    desc: Fit a detector and a robust classifier, and export them with the classifier
    cmd: python -m stages guard
    params: [dataset, seed, report_on, opinion, false_alarm_rate, calibrate_on, "datasets.${dataset}.sample.benign"]
    deps: [constraints.txt, stages/common, stages/guard.py, stages/detectors.py,
      src/noifi/core, src/noifi/compute, src/noifi/noise.py, src/noifi/data, src/noifi/models,
      src/noifi/samplers, src/noifi/attacks, src/noifi/detectors, src/noifi/guard,
      src/noifi/experiment, data/config/guard.json, data/windows, data/models/classifier.safetensors]
    outs:
    - data/guard: *holds-csi

  train-samplers:
    desc: Train the denoisers that extract a window's noise
    cmd: python -m stages train-samplers
    params: [seed, sampler, samplers]
    deps: [constraints.txt, stages/common, stages/samplers.py, src/noifi/core, src/noifi/compute, src/noifi/samplers,
      src/noifi/data/dataset.py, src/noifi/models/contract.py, src/noifi/models/front_end.py,
      src/noifi/experiment/config.py, data/windows]
    outs: [data/samplers]

  attack:
    desc: Run the attacks that know no defence
    cmd: python -m stages attack
    params: [dataset, suite, seed, report_on, eps, eps_sweep, attacks, "suites.${suite}.skip_attacks",
      "suites.${suite}.sample_fraction",
      "datasets.${dataset}.sample.attacked", "datasets.${dataset}.sample.further"]
    deps: [constraints.txt, stages/common, stages/attack.py, src/noifi/core, src/noifi/compute, src/noifi/noise.py,
      src/noifi/data/dataset.py, src/noifi/models, src/noifi/attacks, src/noifi/detectors/calibration.py,
      src/noifi/evaluation/identity.py, src/noifi/experiment,
      data/windows, data/models/classifier.safetensors, data/models/surrogate.safetensors]
    outs:
    - data/attacks: *holds-csi

  fit-baselines:
    desc: Fit the detectors that do not read n_rand
    cmd: python -m stages fit-baselines
    params: [suite, seed, report_on, sampler, samplers, baselines, guard, "suites.${suite}.skip_baselines"]
    deps: [constraints.txt, stages/common, stages/score.py, stages/detectors.py,
      src/noifi/core, src/noifi/compute, src/noifi/noise.py, src/noifi/data, src/noifi/models,
      src/noifi/samplers, src/noifi/attacks, src/noifi/detectors, src/noifi/guard,
      src/noifi/experiment, data/windows, data/models/classifier.safetensors, data/samplers, data/guard]
    outs: [data/detectors/baselines]

  score-baselines:
    desc: Score benign and attacked windows with those detectors and the guard
    cmd: python -m stages score-baselines
    params: [dataset, suite, seed, report_on, false_alarm_rate, calibrate_on, benign_kinds, attacks, baselines,
      guard, "suites.${suite}.skip_attacks", "suites.${suite}.skip_baselines", "suites.${suite}.skip_noise",
      "suites.${suite}.sample_fraction", "suites.${suite}.calibrate_every_noise",
      "datasets.${dataset}.sample.benign", "datasets.${dataset}.sample.further"]
    deps: [constraints.txt, stages/common, stages/score.py, stages/detectors.py,
      src/noifi/core, src/noifi/compute, src/noifi/noise.py, src/noifi/data, src/noifi/models,
      src/noifi/samplers, src/noifi/attacks, src/noifi/detectors, src/noifi/guard,
      src/noifi/experiment, data/windows, data/models/classifier.safetensors, data/attacks, data/guard,
      data/detectors/baselines]
    outs: [data/baseline-scores]

  score:
    desc: Score the same windows with NoiFi, and collect every detector's scores
    cmd: python -m stages score
    params: [dataset, suite, seed, report_on, false_alarm_rate, calibrate_on, benign_kinds, attacks, sampler,
      samplers, n_rand, permute, outlier, noise_floor, scale_residual, "suites.${suite}.skip_attacks", "suites.${suite}.skip_noise",
      "suites.${suite}.sample_fraction", "suites.${suite}.calibrate_every_noise",
      "datasets.${dataset}.sample.benign", "datasets.${dataset}.sample.further"]
    deps: [constraints.txt, stages/common, stages/score.py, stages/detectors.py,
      src/noifi/core, src/noifi/compute, src/noifi/noise.py, src/noifi/data, src/noifi/models,
      src/noifi/samplers, src/noifi/attacks, src/noifi/detectors, src/noifi/guard,
      src/noifi/experiment, data/windows, data/models/classifier.safetensors, data/samplers, data/attacks,
      data/baseline-scores]
    outs: [data/detectors/noifi, data/scores]

  # The `transfer` attacker trains a classifier and a defence, so both audits also read the training params.
  audit-baselines:
    desc: Attack the guard and the detectors of fit-baselines adaptively
    cmd: python -m stages audit-baselines
    params: [dataset, suite, start_from, audit, seed, report_on, eps, false_alarm_rate, calibrate_on,
      "audits.${audit}", "suites.${suite}.skip_audits", "datasets.${dataset}.sample", baselines, guard,
      "suites.${suite}.skip_baselines", target, front_end, models, harden, hardening, opinion,
      "datasets.${dataset}.train"]
    deps: [constraints.txt, stages/common, stages/audit.py, stages/audit_member.py, stages/detectors.py,
      src/noifi/core, src/noifi/compute, src/noifi/noise.py, src/noifi/data, src/noifi/models,
      src/noifi/samplers, src/noifi/attacks, src/noifi/detectors, src/noifi/guard,
      src/noifi/adaptive, src/noifi/experiment, "${start_from}",
      data/windows, data/models/classifier.safetensors, data/guard, data/detectors/baselines]
    outs: [data/audits/baselines]

  audit:
    desc: Attack NoiFi adaptively
    cmd: python -m stages audit
    params: [dataset, suite, start_from, audit, seed, report_on, eps, false_alarm_rate, calibrate_on,
      "audits.${audit}", "suites.${suite}.skip_audits", "datasets.${dataset}.sample", target, front_end, models,
      harden, hardening, "datasets.${dataset}.train"]
    deps: [constraints.txt, stages/common, stages/audit.py, stages/audit_member.py, stages/detectors.py,
      src/noifi/core, src/noifi/compute, src/noifi/noise.py, src/noifi/data, src/noifi/models,
      src/noifi/samplers, src/noifi/attacks, src/noifi/detectors, src/noifi/guard,
      src/noifi/adaptive, src/noifi/experiment, "${start_from}",
      data/windows, data/models/classifier.safetensors, data/detectors/noifi]
    outs: [data/audits/noifi]

  example:
    desc: Draw one attacked window with its residual
    cmd: python -m stages example
    params: [suite, report_on, sampler, attacks, "suites.${suite}.skip_attacks"]
    deps: [constraints.txt, stages/common, stages/example.py, src/noifi, data/windows, data/samplers, data/attacks]
    outs:
    - plots/example.png: *uncached

  metrics:
    desc: Write the tables and plots
    cmd: python -m stages metrics
    params: [audit, suite, seed, report_on, target, front_end, harden, eps, false_alarm_rate, calibrate_on, guard,
      baselines, attacks, "audits.${audit}", "suites.${suite}"]
    deps: [constraints.txt, stages/common, stages/metrics.py, stages/results.py, src/noifi/core, src/noifi/noise.py,
      src/noifi/detectors/calibration.py, src/noifi/evaluation, src/noifi/experiment/config.py,
      data/attacks, data/scores, data/audits/baselines, data/audits/noifi]
    metrics:
    - metrics/summary.json: *uncached
    outs:
    - metrics/run.json: *uncached
    - metrics/budgets.csv: *uncached
    - metrics/guard.csv: *uncached
    - metrics/attacks.csv: *uncached
    - metrics/detection.csv: *uncached
    - metrics/sweep.csv: *uncached
    - metrics/false_alarms.csv: *uncached
    - metrics/evasion.csv: *uncached
    - metrics/comparison.csv: *uncached
    - metrics/classes.csv: *uncached
    - metrics/confusion.csv: *uncached
    - metrics/identity.csv: *uncached
    - metrics/checks.csv: *uncached
    - plots/curves.csv: *uncached
    - plots/budgets.png: *uncached
    - plots/confusion.png: *uncached
    - plots/curves.png: *uncached
    - plots/sweep.png: *uncached
    - plots/scores.png: *uncached

  report:
    desc: Write report.html
    cmd: python -m stages report
    deps: [constraints.txt, stages/common, stages/report.py, src/noifi/core, src/noifi/noise.py,
      src/noifi/detectors/calibration.py, src/noifi/evaluation, metrics, plots]
    outs: [report.html]

  share:
    desc: Let dvc push upload the outputs that hold CSI, if push_data is true
    cmd: python -m stages share
    params: [push_data]
    deps: [constraints.txt, stages/common, stages/share.py, src/noifi/core, src/noifi/experiment/config.py,
      data/download, data/windows, data/attacks, data/guard]
    outs:
    - data/push-${push_data}/download
    - data/push-${push_data}/windows
    - data/push-${push_data}/attacks
    - data/push-${push_data}/guard

params: [stages/exp-show.yaml]

plots:
- AUROC:
    title: AUROC of FGSM and BIM, against the budget
    template: .dvc/plots/by-detector.json
    x: eps
    y: {metrics/sweep.csv: auroc}
- Evasion:
    title: Wrong and undetected, against the budget
    template: .dvc/plots/by-detector.json
    x: eps
    y: {metrics/budgets.csv: evasion}
- ROC:
    title: ROC, the paper's attacks against permuted controls
    template: .dvc/plots/by-detector.json
    x: fpr
    y: {plots/curves.csv: tpr}
- Precision-recall:
    title: Precision and recall, the paper's attacks against permuted controls
    template: .dvc/plots/by-detector.json
    x: recall
    y: {plots/curves.csv: precision}
- plots/budgets.png
- plots/confusion.png
- plots/curves.png
- plots/scores.png
- plots/sweep.png
- plots/example.png
