# In: a bundle and a cell.
# Out: one run on the target, as a record and a log in results/ledger.


rule cell:
    input:
        job=f"{BATCHES}/{{batch}}/cell/{{name}}.json",
        earlier=pipeline.after("cell"),
    output:
        f"{BATCHES}/{{batch}}/cell/{{name}}.done",
    log:
        f"{BATCHES}/{{batch}}/cell/{{name}}.log",
    conda:
        ENVIRONMENT
    threads: pipeline.threads("cell")
    resources:
        **pipeline.resources("cell"),
    params:
        step=pipeline.step,
        what=pipeline.message("cell"),
    message:
        "{params.what}"
    shell:
        "{params.step} cell {wildcards.batch:q} {wildcards.name:q} 2>&1 | tee {log:q} >&2 2>/dev/null"
