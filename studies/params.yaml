# docs/studies.md describes every key. A cell is the project's params.yaml with the keys below changed.
size: small
dataset: null
scheduler: null
threads: null
cache_gigabytes: 20

sizes:
  small:
    data.sample: {attacked: 60, further: 20, benign: 100}
    datasets.wiar.preprocess.length: 64
  paper:
    datasets.simulated-people.download.packets: 46816
    datasets.simulated-people.preprocess: {sets: [1], length: 2000}
    datasets.simulated-people.train.batch: 4

shared:
  suite: full
  eps_sweep: []
  audit: small
  audits.small.detectors: []
  audits.small.universal.against: []
  benign_kinds: [clean]
  attacks:
    paper: {fgsm: {}, bim: {}, pgd: {}, uap: {}}

compare:
  title: Detectors against NoiFi
  measure: detection
  datasets: []
  params:
    suite: full
    eps_sweep: []
    per_window: true
    audits.small.detectors: all
    audits.small.universal.against: []
  reference: {detector: noifi}
  figure:
  - {kind: bars, x: detector, y: auroc}
  - {kind: bars, x: detector, y: caught}
  - {kind: bars, x: detector, y: worst_false_alarms}
  - {kind: bars, x: detector, y: unaware_evasion}

studies:
  pca:
    title: "NoiFi, Fig. 2: features of noise and of its permutations"
    measure: projection
    datasets: [wiar]
    params:
      method: pca
      attacks: &bim {paper: {bim: {access: [white]}}}
      data.sample.attacked: 100
    grid:
      sampler: [unet, bottleneck]
    figure:
    - {kind: scatter, rows: points, x: x, y: y, hue: kind, panels: [sampler, view]}

  noise:
    title: "NoiFi, Fig. 6: BIM against each kind of benign noise"
    measure: detection
    datasets: [wiar]
    params: {by: noise, benign_kinds: [all], attacks: *bim}
    grid:
      detector: [noifi, noifi-paper, noisec, magnet, artifacts, noifi-plus]
    figure:
    - {kind: bars, x: noise, y: auroc, hue: detector}
    - {kind: bars, x: noise, y: false_alarms, hue: detector}

  samplers:
    title: "NoiFi, Fig. 7: samplers"
    measure: detection
    datasets: [wiar]
    params: {by: access}
    grid:
      sampler: [bottleneck, dct, lpf, svd, unet]
    figure:
    - {kind: bars, x: sampler, y: auroc, hue: access}
    - {kind: bars, x: sampler, y: recall, hue: access}

  modalities:
    title: "NoiFi, Fig. 8: other modalities"
    measure: detection
    datasets: [fsdd]
    params: {by: attack}
    grid:
      detector: [noifi, noifi-paper, noifi-plus]
    figure:
    - {kind: bars, x: attack, y: auroc, hue: detector, panels: [access]}

  module-time:
    title: "NoiFi, Fig. 9: time for a window against N and F"
    measure: module_time
    datasets: [wiar]
    params: {sampler: bottleneck, datasets.wiar.preprocess.length: 500}
    grid:
      n_rand: [1, 5, 10, 20, 40]
      models.cnn.features: [128, 512, 2048]
    figure:
    - {kind: lines, x: n_rand, y: sampling_ms, hue: models.cnn.features}
    - {kind: lines, x: n_rand, y: representation_ms, hue: models.cnn.features}
    - {kind: lines, x: n_rand, y: outlier_ms, hue: models.cnn.features}

  adaptive:
    title: "NoiFi, Fig. 10: AdaptivePGD over budgets and stealth weights"
    measure: adaptive
    datasets: [wiar]
    params: {attacks: *bim}
    small:
      params: {windows: 20, steps: 50, draws: 1, restarts: 1}
      grid:
        eps: [0.05, 0.1, 0.15]
        weight: [0, 0.01, 1, 10, 100]
    paper:
      params: {n_rand: 10, windows: 100, steps: 100, draws: 10, restarts: 10}
      grid:
        eps: [0.05, 0.075, 0.1, 0.125, 0.15]
        weight: [0, 0.00001, 0.0001, 0.001, 0.01, 0.1, 1, 10, 100]
    figure:
    - {kind: lines, x: weight, y: success, hue: eps, evenly: true}
    - {kind: lines, x: weight, y: auroc, hue: eps, evenly: true}
    - {kind: lines, x: weight, y: evasion, hue: eps, evenly: true}

  tsne:
    title: "NoiFi, Figs. 11 to 14: t-SNE of sampled noise and of its features"
    measure: projection
    datasets: [wiar]
    params:
      method: tsne
      data.sample.attacked: 100
      attacks:
        paper: {fgsm: &white {access: [white]}, bim: *white, pgd: *white, uap: *white}
    figure:
    - {kind: scatter, rows: points, x: x, y: y, hue: kind, panels: [attack, view]}

  outliers:
    title: "NoiFi, Fig. 15 and Table 6: N against the outlier score"
    measure: detection
    datasets: [wiar]
    params: {by: access}
    grid:
      outlier: [med, knn, kde, ocsvm]
      n_rand: [2, 5, 10, 20, 50]
    small:
      params: {data.sample.attacked: 40, data.sample.further: 1, data.sample.benign: 20}
      grid:
        n_rand: [2, 5, 15]
    figure:
    - {kind: lines, x: n_rand, y: auroc, hue: outlier, panels: [access]}
    - {kind: lines, x: n_rand, y: f1, hue: outlier, panels: [access]}

  resnets:
    title: "NoiFi, Fig. 16: ResNet-34 as target, ResNet-18 as surrogate"
    measure: detection
    datasets: [wiar]
    params: {by: attack, target: resnet-34, surrogate: resnet-18}
    grid:
      detector: [noifi, noifi-plus]
    small:
      params: {data.train.epochs: 6, data.sample.attacked: 40}
    figure:
    - {kind: bars, x: attack, y: auroc, hue: detector, panels: [access]}

  attack-cost:
    title: "NoiFi, section 5.4.3: the cost of an attack on one window"
    measure: attack_cost
    datasets: [wiar]
    params:
      attacks:
        paper: {fgsm: {}, bim: {steps: 25}, pgd: {steps: 25}, square: {}, hopskipjump: {}}
    small:
      params: {windows: 10}
    figure:
    - {kind: bars, x: attack, y: ms, log: true}
    - {kind: bars, x: attack, y: queries, log: true}
    - {kind: bars, x: attack, y: success}

  experiments:
    title: "SimpleViTFi, experiments 1 to 4"
    measure: accuracy
    datasets: [simulated-people]
    grid: &four-models
      model:
        simplevitfi: {target: simplevitfi}
        lenet: {target: lenet}
        resnet-18: {target: resnet-18}
        gru: {target: gru}
    small:
      params: &few-windows
        datasets.simulated-people.preprocess.length: 64
        datasets.simulated-people.train.per_class: 40
        models.simplevitfi.epochs: 40
      grid:
        model: &four-models-briefly
          simplevitfi: {target: simplevitfi}
          lenet: {target: lenet, data.train.epochs: 30}
          resnet-18: {target: resnet-18, data.train.epochs: 6}
          gru: {target: gru, data.train.epochs: 20}
        seed: [0, 1, 2]
    paper: &twenty-runs
      grid:
        seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
    by_dataset:
      simulated-people: &table-2
        grid:
          experiment:
            "1": &first {data.preprocess.sets: [1], data.preprocess.train_shares: [0.667]}
            "2": &second {data.preprocess.sets: [4], data.preprocess.train_shares: [0.667]}
            "3": {data.preprocess.sets: [1, 3], data.preprocess.train_shares: [0.667, 0.333]}
            "4":
              data.preprocess.sets: [1, 2, 3, 4]
              data.preprocess.train_shares: [0.667, 0.667, 0.667, 0.667]
      padova-pi: *table-2
    figure:
    - {kind: box, x: model, y: accuracy, panels: [experiment]}

  models:
    title: Accuracy of each classifier
    measure: accuracy
    datasets: [esp32-people]
    grid:
      model: &five-models
        simplevitfi: {target: simplevitfi}
        lenet: {target: lenet}
        resnet-18: {target: resnet-18}
        gru: {target: gru}
        cnn: {target: cnn}
    small:
      params: *few-windows
      grid:
        model: &five-models-briefly
          <<: *four-models-briefly
          cnn: {target: cnn}
        seed: [0, 1, 2]
    paper: *twenty-runs
    figure:
    - {kind: box, x: model, y: accuracy}

  splits:
    title: Real people, on a random split and on unseen groups
    measure: accuracy
    datasets: [esp32-people]
    grid:
      model: *five-models
    small:
      params: *few-windows
      grid:
        model: *five-models-briefly
    paper: *twenty-runs
    by_dataset:
      esp32-people:
        grid:
          split:
            "person, random": {}
            "person, unseen activity": &unseen-activity {data.preprocess.hold_out: [walk]}
            "person, unseen activity, static front end": {<<: *unseen-activity, front_end: static}
            "person, another day": {data.preprocess.hold_out: [other-day]}
            "activity, unseen people": &unseen-people
              data.preprocess.label: activity
              data.preprocess.hold_out: [s3, s7, s11, s15, s21]
            "activity, unseen people, motion front end": {<<: *unseen-people, front_end: motion}
    figure:
    - {kind: bars, x: split, y: accuracy, hue: model}

  positions:
    title: "SimpleViTFi, Fig. 2: learnable against sin-cos positions"
    measure: accuracy
    datasets: [esp32-people]
    params: {target: simplevitfi, timed: true}
    grid:
      positions:
        learnable: {models.simplevitfi.positions: learnable}
        sincos: {models.simplevitfi.positions: sincos}
    small:
      params: *few-windows
      grid:
        seed: [0, 1, 2, 3]
    paper: *twenty-runs
    by_dataset:
      simulated-people: {params: *first}
      padova-pi: {params: *first}
    reference: {positions: sincos}
    figure:
    - {kind: box, x: positions, y: accuracy}
    - {kind: box, x: positions, y: ms}

  optimisers:
    title: SimpleViTFi under each reading of its optimiser
    measure: accuracy
    datasets: [esp32-people]
    params: {target: simplevitfi, curves: true}
    grid:
      optimiser:
        adam: {models.simplevitfi.optimiser: adam}
        adamw: {models.simplevitfi.optimiser: adamw}
        pipeline: {models.simplevitfi.optimiser: pipeline}
    paper: *twenty-runs
    figure:
    - {kind: lines, rows: curves, x: epoch, y: loss, hue: optimiser}
    - {kind: bars, x: optimiser, y: accuracy}

  phase:
    title: "SimpleViTFi, Figs. 6 and 7: amplitude against phase"
    measure: accuracy
    datasets: [wiar]
    grid: *four-models
    small:
      params: *few-windows
      grid:
        model: *four-models-briefly
    paper: *twenty-runs
    by_dataset:
      wiar:
        grid: &signals
          signal:
            amplitude: {}
            phase: {data.preprocess.signal: phase}
      simulated-people: {params: *first, grid: *signals}
      padova-pi: {params: *first, grid: *signals}
    figure:
    - {kind: bars, x: model, y: accuracy, hue: signal}

  inference:
    title: "SimpleViTFi, Fig. 5: parameters, and time for one window"
    measure: inference
    datasets: [esp32-people]
    grid:
      window:
        paper: {shape: [4, 242, 2000]}
        own: {}
      <<: *four-models
    figure:
    - {kind: bars, x: model, y: parameters, hue: shape, log: true}
    - {kind: bars, x: model, y: ms, hue: shape, log: true}

  incremental:
    title: "SimpleViTFi, section 4.6: fine-tuning against fresh training on a little new data"
    measure: accuracy
    datasets: [esp32-people]
    params: {target: simplevitfi, curves: true}
    grid:
      data.train.per_class: [2, 5]
      # A data set without a second condition starts from a model of another few of its windows.
      training:
        incremental: {start_from: {seed: 1000}}
        fresh: {}
    small:
      grid:
        seed: [0, 1, 2]
    paper: *twenty-runs
    by_dataset:
      # Five people join the seventeen whom the model knows. Neither training meets the activity of the test.
      esp32-people:
        params: *unseen-activity
        grid:
          training:
            incremental:
              start_from:
                data.preprocess.unenrolled: [s3, s7, s11, s15, s21]
                data.train.per_class: null
            fresh: {}
      esp32-har:
        params: {data.preprocess: {train_on: [D2, D3], test_on: D4}}
        grid:
          training:
            incremental:
              start_from:
                data.preprocess: {}
                data.train.per_class: null
            fresh: {}
            not adapted:
              data.preprocess: {test_on: D4}
              data.train.per_class: null
      simulated-people: &to-another-link
        params: *second
        grid:
          training:
            incremental:
              start_from:
                data.preprocess.sets: [1, 3]
                data.preprocess.train_shares: [0.667, 0.333]
                data.train.per_class: 60
            fresh: {}
      padova-pi: *to-another-link
    reference: {training: fresh}
    figure:
    - {kind: lines, rows: curves, x: epoch, y: loss, hue: training, panels: [data.train.per_class]}
    - {kind: box, x: training, y: accuracy, panels: [data.train.per_class]}

  impersonation:
    title: Who can pass for whom to SimpleViTFi
    measure: impersonation
    datasets: [esp32-people]
    params: {target: simplevitfi}
    paper:
      params: {windows: 10}
    figure:
    - {kind: heat, rows: matrix, x: as, y: passes, hue: person, panels: [defence]}
