# DVC deletes a stage's outputs before it runs, and restores them on checkout, so the stage declares
# none: git keeps results/. That also leaves dvc.lock the same for everyone, with nothing to merge.
stages:
  verdicts:
    desc: Probe the targets, run the cells that the ledger lacks, and write the verdicts.
    cmd: env PATH=".venv/bin:$PATH:.kvcliff/bin" kvcliff run
    always_changed: true  # only a probe can tell whether a phone has a new build
params:
  - config.yaml
metrics:
  - results/metrics.json
plots:
  - results/plots/speed.json:
      template: results/plots/speed.vl.json
      title: Speed against the bandwidth ceiling (dashed)
      x: capacity
      y: tokens_per_s
      x_label: KV capacity bound
      y_label: tokens/s
  - results/plots/verdicts.json:
      template: results/plots/verdicts.vl.json
      title: Verdicts
      x: capacity
      y: verdict
      x_label: KV capacity asked
