# Every key is described in docs/parameters.md. Lists are in block style, as `dvc exp run -S` rewrites them.
suite: core
dataset: simulated
recordings: recordings
push_data: false
seed: 0
split_seed: 0
report_on: test

target: cnn
surrogate: cnn-small
start_from: pretrained/none
front_end: none
harden: none

sampler: unet
n_rand: 5
permute: entries
outlier: med
noise_floor: auto
scale_residual: false

eps:
- 0.05
eps_sweep:
- 0.025
- 0.05
- 0.1
- 0.15
false_alarm_rate: 0.01
calibrate_on:
- clean
- gaussian
benign_kinds:
- all
audit: small
guard: noifi-plus

suites:
  core:
    sample_fraction: 0.5
    calibrate_every_noise: false
    skip_attacks:
    - pgd-targeted
    - pgd-l2
    - masked
    - multiplicative
    - shifted-universal
    - ladder
    - gain
    - offset
    skip_baselines:
    - plain-cnn
    - squeezing
    - mahalanobis
    skip_noise:
    - lost-packets
    - dead-subcarriers
    - gain-step
    - gain-drift
    - gain-step-6db
    - antenna-gain
    - repeated-packets
    - coloured
    skip_audits:
    - noifi
    - noifi-one-pass
    - noifi-plus
  full:
    sample_fraction: 1.0
    calibrate_every_noise: true
    skip_attacks: []
    skip_baselines: []
    skip_noise: []
    skip_audits: []

hardening:
  eps: 0.05
  epochs: 8
  steps: 2

opinion: {}

models:
  simplevitfi:
    positions: learnable
    optimiser: adamw

samplers:
  unet:
    steps: 2500
  bottleneck:
    epochs: 30
  dct:
    share: 0.02
  lpf:
    share: 0.02
  svd:
    rank: 8
  probe:
    attacks: 216
    surrogates: 6
    examples: 9000
    steps: 4000

baselines:
  plain-cnn: {}
  noisec: {}
  magnet: {}
  artifacts: {}
  manda: {}
  squeezing: {}
  mahalanobis: {}

attacks:
  paper:
    fgsm: {}
    bim:
      steps: 20
    pgd:
      steps: 20
    uap:
      windows: 200
      passes: 5
  further:
    pgd-targeted:
      steps: 20
      source: any
      goal: next
    pgd-l2:
      steps: 20
    cw:
      enabled: false
    square:
      enabled: false
    hopskipjump:
      enabled: false
    autoattack:
      enabled: false
  radio:
    smooth:
      steps: 20
    static:
      steps: 20
    masked:
      steps: 20
    multiplicative:
      steps: 20
    shifted-universal:
      steps: 100
    lookalike: {}
    lookalike-second:
      method: lookalike
      rank: 2
  least:
    smallest-linf:
      method: smallest
    smallest-l2:
      method: smallest
      norm: l2
    smallest-smooth:
      method: smallest
      norm: l2
      form: smooth
    smallest-static:
      method: smallest
      norm: l2
      form: static
    ladder: {}
    transplant: {}
    gain: {}
    offset: {}

audits:
  small:
    detectors:
    - noifi
    - noifi-one-pass
    - noifi-plus
    windows: 40
    steps: 40
    draws: 1
    restarts: 1
    attacks:
      selective: {}
      orthogonal: {}
      selective-smooth: {}
    universal:
      against:
      - guard
      - noifi-plus
      steps: 80
      batch: 12
    transfer:
      against: []
      steps: 40
  full:
    detectors: all
    windows: 100
    steps: 100
    draws: 10
    restarts: 3
    attacks:
      selective: {}
      orthogonal: {}
      selective-smooth: {}
      every-part: {}
      adaptive-pgd: {}
    universal:
      against: all
      steps: 300
      batch: 16
    transfer:
      against: all
      steps: 100

datasets:
  simulated:
    download:
      recordings_per_class: 120
      antennas: 3
      subcarriers: 16
      packets: 64
    preprocess:
      length: 64
    train:
      epochs: 15
      batch: 16
      rate: 0.001
    sample:
      attacked: 80
      further: 40
      benign: 144
  wiar:
    download: {}
    preprocess:
      length: 256
    train:
      epochs: 16
      batch: 16
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
  custom:
    download: {}
    preprocess:
      pattern: null
      manifest: null
      split_by: recording
      mode: sliding
      length: 64
      stride: null
      gap_limit: auto
      stack_streams: true
      skip_unusable: false
      read: {}
    train:
      epochs: 20
      batch: 16
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
  esp32-har:
    download: {}
    preprocess:
      test_on: D1
    train:
      epochs: 40
      batch: 16
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
  esp32-people:
    download: {}
    preprocess:
      label: person
      length: 128
      hold_out: []
      unenrolled: []
    train:
      epochs: 20
      batch: 16
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
  fsdd:
    download: {}
    preprocess:
      bands: 40
      frames: 48
    train:
      epochs: 12
      batch: 16
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
  ut-har:
    download:
      digest: null
    preprocess:
      stride: 400
    train:
      epochs: 20
      batch: 16
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
  ut-har-noifi:
    download: {}
    preprocess: {}
    train:
      epochs: 20
      batch: 16
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
  ut-har-sensefi:
    download: {}
    preprocess: {}
    train:
      epochs: 20
      batch: 16
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
  robofisense:
    download: {}
    preprocess:
      sniffer: 0
      padding: 64
      hold_out: []
    train:
      epochs: 30
      batch: 16
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
  padova-pi:
    download: {}
    preprocess:
      sets:
      - 1
      signal: amplitude
      length: 2000
      stride: null
      validation_from: test
      gap: 173
    train:
      epochs: 20
      batch: 4
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
  simulated-people:
    download:
      packets: 6000
    preprocess:
      sets:
      - 1
      signal: amplitude
      length: 128
      stride: 32
      subcarrier_step: 16
    train:
      epochs: 15
      batch: 16
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
  pneumoniamnist:
    download: {}
    preprocess: {}
    train:
      epochs: 10
      batch: 32
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
  speech-commands:
    download: {}
    preprocess:
      bands: 64
      frames: 81
    train:
      epochs: 10
      batch: 64
      rate: 0.001
    sample:
      attacked: 500
      further: 100
      benign: 500
