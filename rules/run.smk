# In: a bundle and a cell.
# Out: one run on the target, filed at once in results/ledger with its log, so that no later job can lose it.


rule run:
    input:
        job=f"{BATCHES}/{{batch}}/cell/{{name}}.json",
        earlier=pipeline.after("cell"),
    output:
        f"{BATCHES}/{{batch}}/cell/{{name}}.done",
    log:
        f"{JOB_LOGS}/{{batch}}/run/{{name}}.log",
    threads: pipeline.threads("cell")
    resources:
        **pipeline.resources("cell"),
    params:
        kvcliff=pipeline.kvcliff,
        what=pipeline.message("cell"),
    message:
        "{params.what}"
    shell:
        "{params.kvcliff} step run {input.job:q} 2>&1 | tee {log:q} >&2 2>/dev/null"
