# In: the ledger.
# Out: results/logs.csv, which leads from each run to its log.


rule collect:
    input:
        job=f"{BATCHES}/{{batch}}/logs/{{name}}.json",
        earlier=pipeline.after("logs"),
    output:
        f"{BATCHES}/{{batch}}/logs/{{name}}.done",
    log:
        f"{JOB_LOGS}/{{batch}}/collect/{{name}}.log",
    localrule: True
    params:
        kvcliff=pipeline.kvcliff,
        what=pipeline.message("logs"),
    message:
        "{params.what}"
    shell:
        "{params.kvcliff} step collect {input.job:q} 2>&1 | tee {log:q} >&2 2>/dev/null"
