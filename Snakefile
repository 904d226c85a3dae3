# config.yaml -> bundle -> cell -> ledger -> score -> tables
#                oracle ----------------------^
#
# Targets are probed while this file is parsed, and only the runs that the ledger lacks become jobs.
# Rules output disposable receipts: Snakemake deletes what it owns, so it never owns a result.

from kvcliff import shipped
from kvcliff.pipeline.workflow.batch import BATCHES
from kvcliff.pipeline.workflow.adapter import Pipeline

pipeline = Pipeline(workflow, config)
ENVIRONMENT = str(shipped("envs/default.yaml"))  # for the optional `--sdm conda`


rule all:
    default_target: True
    input:
        pipeline.goal,
    log:
        f"{BATCHES}/{pipeline.batch.id}/check.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        step=pipeline.step,
        batch=pipeline.batch.id,
    message:
        "Check the run"
    shell:
        "{params.step} check {params.batch:q} 2>&1 | tee {log:q} >&2 2>/dev/null"


include: "rules/bundle.smk"
include: "rules/oracle.smk"
include: "rules/cell.smk"
include: "rules/score.smk"
include: "rules/tables.smk"
include: "rules/archive.smk"


onstart:
    pipeline.started()


onsuccess:
    pipeline.succeeded()


onerror:
    pipeline.failed()
